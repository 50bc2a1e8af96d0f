"""The array twins with Warp's own vectors and matrices. On a CPU, Warp runs a launch on one core."""

import warp as wp

wp.config.quiet = True
wp.set_module_options({"enable_backward": False})


@wp.kernel
def gravity(x: wp.array(dtype=wp.vec3), mass: wp.array(dtype=float), out: wp.array(dtype=wp.vec3)):
    i = wp.tid()
    total = wp.vec3()
    for j in range(x.shape[0]):
        d = x[j] - x[i]
        square = wp.dot(d, d) + 0.01
        total += d * (mass[j] / (square * wp.sqrt(square)))
    out[i] = total


@wp.kernel
def lennard_jones(x: wp.array(dtype=wp.vec3), box: float, out: wp.array(dtype=wp.vec3)):
    i = wp.tid()
    total = wp.vec3()
    for j in range(x.shape[0]):
        d = x[i] - x[j]
        boxes = d * (1.0 / box)
        d -= box * wp.vec3(wp.rint(boxes[0]), wp.rint(boxes[1]), wp.rint(boxes[2]))
        square = wp.dot(d, d)
        if square > 0.0 and square < 6.25:
            inverse = 1.0 / square
            sixth = inverse * inverse * inverse
            total += d * (24.0 * inverse * sixth * (2.0 * sixth - 1.0))
    out[i] = total


@wp.kernel
def polar(matrices: wp.array(dtype=wp.mat33), out: wp.array(dtype=wp.mat33)):
    r = matrices[wp.tid()]
    for _step in range(6):
        r = 0.5 * (r + wp.transpose(wp.inverse(r)))
    out[wp.tid()] = r


@wp.kernel
def nearest_triangle(rays: wp.array2d(dtype=wp.vec3), triangles: wp.array2d(dtype=wp.vec3), out: wp.array(dtype=float)):
    i = wp.tid()
    origin = rays[i, 0]
    direction = rays[i, 1]
    nearest = float(wp.inf)
    for k in range(triangles.shape[0]):
        a = triangles[k, 0]
        first = triangles[k, 1] - a
        second = triangles[k, 2] - a
        p = wp.cross(direction, second)
        q = wp.cross(origin - a, first)
        scale = 1.0 / wp.dot(first, p)
        u = wp.dot(origin - a, p) * scale
        v = wp.dot(direction, q) * scale
        t = wp.dot(second, q) * scale
        if u >= 0.0 and v >= 0.0 and u + v <= 1.0 and t > 0.0 and t < nearest:
            nearest = t
    out[i] = nearest


@wp.kernel
def turn(attitudes: wp.array(dtype=wp.vec4), spins: wp.array(dtype=wp.vec3), dt: float, out: wp.array(dtype=wp.vec4)):
    i = wp.tid()
    q = attitudes[i]
    v = wp.vec3(q[1], q[2], q[3])
    rate = q[0] * spins[i] + wp.cross(spins[i], v)
    moved = q + 0.5 * dt * wp.vec4(-wp.dot(spins[i], v), rate[0], rate[1], rate[2])
    out[i] = moved / wp.length(moved)


def launcher(name, arguments):
    kernel = globals()[name]
    inputs = [
        wp.array(value, dtype=parameter.type.dtype, device="cpu", copy=False) if value.ndim else float(value)
        for value, parameter in zip(arguments, kernel.adj.args, strict=True)
    ]
    return lambda: wp.launch(kernel, dim=len(arguments[-1]), inputs=inputs, device="cpu")

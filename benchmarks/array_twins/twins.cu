// Hand-written CUDA for each kernel in twins.kpy, with 32-bit indices and no checks.
// As there, a difference of two products is not fused.
#define KERNEL extern "C" __global__
#define R __restrict__
#define X (int)(blockIdx.x * blockDim.x + threadIdx.x)

__device__ inline float3 operator+(float3 a, float3 b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
__device__ inline float3 operator-(float3 a, float3 b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
__device__ inline float3 operator*(float3 a, float s) { return {a.x * s, a.y * s, a.z * s}; }
__device__ inline float dot(float3 a, float3 b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
__device__ inline float minor2(float a, float b, float c, float d) { return __fmul_rn(a, b) - __fmul_rn(c, d); }
__device__ inline float3 cross(float3 a, float3 b) {
    return {minor2(a.y, b.z, a.z, b.y), minor2(a.z, b.x, a.x, b.z), minor2(a.x, b.y, a.y, b.x)};
}

KERNEL void gravity(const float3* R x, const float* R mass, float3* R out, int n) {
    int i = X;
    if (i >= n) return;
    float3 own = x[i], total = {0, 0, 0};
    for (int j = 0; j < n; j++) {
        float3 d = x[j] - own;
        float square = dot(d, d) + 0.01f;
        total = total + d * (mass[j] / (square * sqrtf(square)));
    }
    out[i] = total;
}

KERNEL void lennard_jones(const float3* R x, float box, float3* R out, int n) {
    int i = X;
    if (i >= n) return;
    float3 own = x[i], total = {0, 0, 0};
    for (int j = 0; j < n; j++) {
        float3 d = own - x[j], boxes = d * (1 / box);
        d = d - float3{rintf(boxes.x), rintf(boxes.y), rintf(boxes.z)} * box;
        float square = dot(d, d);
        if (0 < square && square < 6.25f) {
            float inverse = 1 / square, sixth = inverse * inverse * inverse;
            total = total + d * (24 * inverse * sixth * (2 * sixth - 1));
        }
    }
    out[i] = total;
}

KERNEL void polar(const float3* R matrices, float3* R out, int n) {
    int i = X;
    if (i >= n) return;
    float3 a = matrices[3 * i], b = matrices[3 * i + 1], c = matrices[3 * i + 2];
    for (int step = 0; step < 6; step++) {
        float3 p = cross(b, c), q = cross(c, a), r = cross(a, b);
        float scale = 1 / dot(a, p);
        a = (a + p * scale) * 0.5f, b = (b + q * scale) * 0.5f, c = (c + r * scale) * 0.5f;
    }
    out[3 * i] = a, out[3 * i + 1] = b, out[3 * i + 2] = c;
}

KERNEL void nearest_triangle(const float3* R rays, const float3* R triangles, int count, float* R out, int n) {
    int i = X;
    if (i >= n) return;
    float3 origin = rays[2 * i], direction = rays[2 * i + 1];
    float nearest = __int_as_float(0x7f800000);
#pragma unroll 1  // nvcc leaves ours rolled, and the counts should be of the same shape of code
    for (int k = 0; k < count; k++) {
        float3 a = triangles[3 * k], first = triangles[3 * k + 1] - a, second = triangles[3 * k + 2] - a;
        float3 offset = origin - a, p = cross(direction, second), q = cross(offset, first);
        float scale = 1 / dot(first, p);
        float u = dot(offset, p) * scale, v = dot(direction, q) * scale, t = dot(second, q) * scale;
        if (u >= 0 && v >= 0 && u + v <= 1 && 0 < t && t < nearest) nearest = t;
    }
    out[i] = nearest;
}

KERNEL void turn(const float4* R attitudes, const float3* R spins, float dt, float4* R out, int n) {
    int i = X;
    if (i >= n) return;
    float4 q = attitudes[i];
    float3 w = spins[i], v = {q.y, q.z, q.w};
    float s = q.x + 0.5f * dt * -dot(w, v);
    v = v + (w * q.x + cross(w, v)) * (0.5f * dt);
    float length = sqrtf(s * s + v.x * v.x + v.y * v.y + v.z * v.z);
    out[i] = {s / length, v.x / length, v.y / length, v.z / length};
}

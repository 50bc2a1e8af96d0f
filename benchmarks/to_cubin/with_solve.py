from pathlib import Path

from systems import solve_each

from kernelmacro.toolchain import gpu

# A first launch takes these steps, but would need a GPU.
instance = solve_each._cuda_instance()
assert gpu.compiler_for(instance).name == "NVRTC", "install kernelmacro[nvrtc]"
Path("solve_each.cubin").write_bytes(gpu.binary(instance, "sm_90").image)

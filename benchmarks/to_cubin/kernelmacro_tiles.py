"""Compiles a kernel of tiles.kpy for sm_90 and rows of 4096, and prints its threads: kernelmacro_tiles.py NAME"""

import sys
from pathlib import Path

import tiles

from kernelmacro.toolchain import gpu

# A first launch takes these steps, but would need a GPU.
name = sys.argv[1]
kernel = tiles.attention.link(D=128) if name == "attention" else getattr(tiles, name)
instance = kernel._cuda_instance(90)
if bounds := ", ".join(f"{length}<=4096" for length, most in instance.wanted_bounds if most >= 4096):
    instance = kernel._cuda_instance(90, bounds)
assert gpu.compiler_for(instance).name == "NVRTC", "install kernelmacro[nvrtc]"
Path(f"{name}.cubin").write_bytes(gpu.binary(instance, "sm_90").image)
print(instance.block[0])

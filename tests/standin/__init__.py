"""A strict stand-in for NVIDIA's driver, on which the `cuda` back end is tested where there is no GPU.

It is a test double: its results and timings are never those of a GPU. docs/cuda.md says what it proves.
Settings, read from the environment when the driver starts:

    STANDIN_DEVICES=90,80     the architecture of each device
    STANDIN_MEMORY_MIB=8192   the memory of each (read at every allocation)
    STANDIN_IDLE=1            launches do nothing, which leaves only the host's cost
    STANDIN_NO_POOLS=1        the GPUs lack the stream-ordered allocator
    STANDIN_INIT_ERROR=803    what cuInit returns
    STANDIN_VERSION=12080     the newest CUDA that it supports, so newer PTX is refused
"""

import ctypes
import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from .tile_ptx import WATCHING

HERE = Path(__file__).resolve().parent
BUILDS = HERE.parents[1] / ".standin"
MODULE_BUILDER = (HERE / "build_module.py", HERE / "tile_ptx.py")
PYTHON = os.path.realpath(sys.executable)
# A fused multiply-add wherever a GPU may use one, and a trap on a misaligned access.
KERNEL_FLAGS = shlex.split(
    "-std=gnu++17 -O1 -march=native -fexpensive-optimizations -ffp-contract=fast -fno-math-errno -fno-strict-aliasing "
    "-fsanitize=alignment,unreachable -fsanitize-undefined-trap-on-error -fno-semantic-interposition -fno-gnu-unique "
    "-fno-exceptions -fPIC -pipe -w"
)
COUNTERS = ("launches", "modules", "allocations", "pinned", "events", "streams", "waits", "contexts")


class Counts(ctypes.Structure):
    """Launches, loaded modules, waits and contexts made so far, and the objects that now exist."""

    _fields_ = tuple((name, ctypes.c_long) for name in COUNTERS)


class TileCounts(ctypes.Structure):
    """The tile instructions run so far, and the passes over the banks of shared memory that conflicts have added."""

    NAMES = ("mma", "wgmma", "tensor_copies", "ldmatrix_conflicts", "stmatrix_conflicts", "cp_async_conflicts")
    _fields_ = tuple((name, ctypes.c_long) for name in NAMES)


@cache
def has_gpu():
    """Whether a new process finds a real GPU."""
    probe = "import ctypes, sys; c = ctypes.CDLL('libcuda.so.1'); sys.exit(hasattr(c, 'standin_counts') or c.cuInit(0))"
    return subprocess.run([sys.executable, "-ISc", probe], capture_output=True).returncode == 0


@cache
def toolkit():
    """The folder of the CUDA toolkit, or None."""
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin")
    if nvcc is None:
        return None
    steps = subprocess.run([nvcc, "--dryrun", "-E", "any.cu"], capture_output=True, text=True).stderr
    top = re.search(r"^#\$ _HERE_=(.*)$", steps, re.MULTILINE)
    return Path(top[1]).resolve().parent if top else None


def missing():
    """Why the stand-in cannot be built here, or None."""
    if sys.platform != "linux":
        return "the stand-in driver needs Linux"
    if not (toolkit() and (toolkit() / "include/cuda.h").exists()):
        return "the stand-in driver needs the CUDA toolkit (nvcc and cuda.h)"
    return None if shutil.which("g++") else "the stand-in driver needs g++"


def environment(driver=None, idle=False):
    """The variables with which a new process runs on the stand-in. Builds it if need be."""
    recorders, libraries = _recorders(), _driver()

    def first(name, value):
        return os.pathsep.join(dict.fromkeys(filter(None, [str(value), *os.environ.get(name, "").split(os.pathsep)])))

    variables = {"PATH": first("PATH", recorders / "bin"), "LD_LIBRARY_PATH": first("LD_LIBRARY_PATH", libraries)}
    variables |= _nvrtc_setting()
    return variables | ({"KERNELMACRO_DRIVER": driver} if driver else {}) | ({"STANDIN_IDLE": "1"} if idle else {})


def record_nvrtc():
    """Files the texts that this process, and those that it starts, give NVRTC."""
    os.environ.update(_nvrtc_setting())
    _nvrtc_module().find_all.cache_clear()


def activate(driver=None, idle=False):
    """Puts this process, and those that it starts, on the stand-in."""
    os.environ.update(environment(driver, idle))
    record_nvrtc()
    return library()


@cache
def library():
    """Loads the stand-in, which from then on is this process's libcuda.so.1."""
    return ctypes.CDLL(str(_driver() / "libcuda.so.1"))


def counts():
    """The driver's live counters."""
    return Counts.in_dll(library(), "standin_counts")


def take_tile_counts():
    """The counts of the launches that have run since the last call, by name."""
    live = TileCounts.in_dll(library(), "standin_tile_counts")
    taken = {name: getattr(live, name) for name in TileCounts.NAMES}
    ctypes.memset(ctypes.byref(live), 0, ctypes.sizeof(live))
    return taken


def _nvrtc_module():
    from kernelmacro.toolchain import nvrtc  # scripts/set-up imports this file before it has installed that one

    return nvrtc


def _nvrtc_setting():
    """Makes the product use a recorder in place of each NVRTC that it would find."""
    recorders = [_nvrtc_recorder(Path(found.path)) for found in _nvrtc_module().find_all.__wrapped__()]
    return {"KERNELMACRO_NVRTC": os.pathsep.join(map(str, recorders))}


@cache
def _nvrtc_recorder(nvrtc):
    if BUILDS in nvrtc.parents:
        return nvrtc
    texts = _recorders() / "texts"

    def build(folder):
        for builtins in nvrtc.parent.glob("libnvrtc-builtins.so.*"):
            (folder / builtins.name).unlink(missing_ok=True)
            (folder / builtins.name).symlink_to(builtins)
        macros = [_macro("NVRTC", nvrtc), _macro("TEXTS", texts)]
        output = ["-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", folder / nvrtc.name, "-ldl"]
        subprocess.run(["gcc", "-O2", *macros, HERE / "recorders/nvrtc.c", *output], check=True)

    return built("nvrtc", (), (nvrtc, nvrtc.stat().st_mtime_ns, texts), build) / nvrtc.name


def built(kind, inputs, facts, build):
    """A folder named after all that goes into it, which `build` fills once."""
    digest = hashlib.sha1(repr([PYTHON, str(BUILDS), facts, *(path.read_bytes() for path in sorted(inputs))]).encode())
    folder = BUILDS / f"{kind}-{digest.hexdigest()[:12]}"
    if not (folder / "complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (BUILDS / ".gitignore").write_text("*\n")
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / "complete").exists():
                build(folder)
                (folder / "complete").touch()
    return folder


def _macro(name, value):
    return f"-D{name}={json.dumps(str(value), ensure_ascii=False)}"


@cache
def _recorders():
    """A cubin holds no source, so wrappers of nvcc and NVRTC file each text under a checksum of its image."""
    nvcc = toolkit() / "bin/nvcc"

    def build(folder):
        for name in ("texts", "bin"):
            (folder / name).mkdir(exist_ok=True)
        command = [PYTHON, "-IS", shutil.copy(HERE / "recorders/nvcc.py", folder), folder / "texts", nvcc]
        (folder / "bin/nvcc").write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        (folder / "bin/nvcc").chmod(0o755)

    return built("recorders", (HERE / "recorders").glob("*.*"), nvcc, build)


@cache
def _driver():
    recorders, headers, compiler = _recorders(), toolkit() / "include", shutil.which("g++")
    sources = sorted(HERE.glob("driver/*.cpp"))

    def build(folder):
        (folder / "modules").mkdir(exist_ok=True)
        for path in [*HERE.glob("device/*.h"), *MODULE_BUILDER]:
            shutil.copy(path, folder)
        (folder / "unsupported.c").write_text(_unsupported((headers / "cuda.h").read_text()))
        (folder / "driver.cpp").write_text("".join(f'#include "{source}"\n' for source in sources))
        flags = ["-std=gnu++17", "-O1", "-fPIC", "-fcf-protection=none", "-U_FORTIFY_SOURCE", "-w", f"-I{headers}"]
        link = ["-shared", "-Wl,-soname,libcuda.so.1,-Bsymbolic-functions", "-o", "libcuda.so.1", "-ldl", "-pthread"]
        macros = [_macro("FOLDER", folder), _macro("PYTHON", PYTHON)]
        subprocess.run([compiler, *flags, *macros, "driver.cpp", "-xc", "unsupported.c", *link], cwd=folder, check=True)
        (folder / "builtins.h.gch").mkdir(exist_ok=True)  # g++ takes the one that was made with its flags
        for name, more in {"plain": [], "watched": [flag for flag in WATCHING if not flag.startswith("-l")]}.items():
            header = ["-xc++-header", "builtins.h", "-o", f"builtins.h.gch/{name}"]
            subprocess.run([compiler, *KERNEL_FLAGS, *more, *header], cwd=folder, check=True)
        settings = {
            "texts": str(recorders / "texts"),
            "ptxas": str(toolkit() / "bin/ptxas"),
            "path": os.pathsep.join([os.path.dirname(compiler), os.defpath]),
            "compile": [compiler, *KERNEL_FLAGS, f"-I{folder}"],
            "link": ["-xnone", str(folder / "libcuda.so.1"), "-Wl,-Bsymbolic"],
        }
        (folder / "settings.json").write_text(json.dumps(settings))

    inputs = [*HERE.glob("driver/*.*"), *HERE.glob("device/*.h"), *MODULE_BUILDER, Path(__file__)]
    return built("driver", inputs, (recorders, compiler, _processor()), build)


def _processor():
    return re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]


def _unsupported(header):
    """C text that defines every other function of the driver, so that PyCUDA links."""
    names = sorted({*re.findall(r"CUDAAPI\s+(cu\w+)", header), *re.findall(r"\bcu[A-Z]\w+_v\d\b", header)})
    names += ["cuProfilerInitialize", "cuProfilerStart", "cuProfilerStop"]
    aliases = "".join(f'int {name}() __attribute__((weak, alias("standin_unsupported")));\n' for name in names)
    return f"int standin_unsupported() {{ return 801; }}\n{aliases}"

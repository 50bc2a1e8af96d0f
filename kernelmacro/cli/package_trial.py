"""Whether a built package can run here, found by loading its machine code. Its Python code is not run."""

from __future__ import annotations

from ctypes import c_void_p
from importlib.util import find_spec
from pathlib import Path

from kernelmacro.cli.inputs import InputError
from kernelmacro.model.instance import Instance
from kernelmacro.model.targets import CPU
from kernelmacro.runtime.backends.cuda import libcuda
from kernelmacro.runtime.device.current import current_device
from kernelmacro.runtime.modules import shipped
from kernelmacro.toolchain import host, prebuilt, shipped_libraries


def sidecars_of(package: str) -> list[Path]:
    """The sidecars in a folder, or in an installed package or module."""
    places = [package] if Path(package).is_dir() else []
    if not places and package.isidentifier() and (spec := find_spec(package)):
        places = list(spec.submodule_search_locations or [spec.origin or package])
    if not places:
        raise InputError(f"{package} is neither a folder nor the name of an installed top-level package")
    found = [file for place in places for file in Path(place).rglob(f"*{shipped.SUFFIX}")]
    found += filter(
        Path.is_file, (Path(place).with_suffix(shipped.SUFFIX) for place in places if Path(place).is_file())
    )
    if not found:
        raise InputError(f"{package} holds no built module; without its name, this command tries a kernel from source")
    return sorted(found)


def trial(package: str, sidecars: list[Path]) -> tuple[bool, str]:
    """Whether its kernels can run, and a sentence that says how or why not."""
    try:
        opened = [shipped.Sidecar({"__name__": file.stem, "__file__": str(file)}, None) for file in sidecars]
        device = current_device()  # after the sidecars, whose GPU code `auto` takes into account
        arch = device.target.arch if device.target else 0
        instances = {instance.entry_point: instance for sidecar in opened for instance in sidecar.instances(arch)}
        name = device.target.backend if device.target else "python"
        own = [instance for instance in instances.values() if instance.target.backend == name]
        refusals = [(instance, cause) for instance in own if (cause := _refusal(instance))]
        unbuilt = ", ".join(f"`{kernel}`" for sidecar in opened for kernel in sidecar.unbuilt)
        if refusals:
            device.load(refusals[0][0])
        elif not own and (missing := _missing_compiler(name)):
            return False, f"{package} cannot run{f' {unbuilt} or any other kernel' if unbuilt else ''}: {missing}"
        elif own:
            verdict = f"{package} will run as it was built, on the `{name}` back end: all {len(own)} binaries load."
            if unbuilt and (missing := _missing_compiler(name)):
                return False, f"{package} cannot run {unbuilt}, which had no `#[link]` and must be compiled: {missing}"
            return True, verdict + f" {unbuilt} had no `#[link]`, and will be compiled here." * bool(unbuilt)
    except (ImportError, RuntimeError, SyntaxError, ValueError) as error:
        return False, f"{package} cannot run: {error}"
    if name == "python":
        return True, f"{package} will run on the `python` back end, which interprets its kernels."
    cause = refusals[0][1] if refusals else "it was not built for that back end"
    return True, f"{package} will run on the `{name}` back end, but must be compiled here first, as {cause}."


def _refusal(instance: Instance) -> str:
    """Why the package's own code for the instance does not load, or nothing if it does."""
    try:
        if instance.target == CPU:
            shipped_libraries.load(instance.entry_point, instance.entry_point)
            shipped_libraries.load(prebuilt.POOL, host.POOL_SYMBOL)
            return ""
        gpu = libcuda.describe(libcuda.current_ordinal())
        if not (image := prebuilt.gpu_image(instance, gpu.arch)):
            return f"it has no code for {gpu.name}, sm_{gpu.arch}"
        libcuda.get(c_void_p, "cuModuleLoadData", image)
    except (shipped_libraries.Unusable, libcuda.DriverError) as error:
        return str(error)
    return ""


def _missing_compiler(backend: str) -> str:
    """Why kernels cannot be compiled for that back end, or nothing if they can."""
    from kernelmacro.runtime.backends.cuda.compilers import describe_choice

    try:
        if backend == "cuda":
            describe_choice(libcuda.describe(libcuda.current_ordinal()).arch)
        elif backend != "python":
            host.compiler()
    except RuntimeError as error:
        return str(error)
    return ""

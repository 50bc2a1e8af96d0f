"""GPU kernels written in Python.

Importing this package installs the import hook for `.kpy` files. Each name loads its own module on first use.

PYTEST_DONT_REWRITE: pytest finds a plug-in in this distribution, and would warn that it was imported too early.
"""

from importlib import import_module as _import_module
from os import path as _path
from typing import TYPE_CHECKING

from kernelmacro_hooks.finder import install as _install

__version__ = "0.2.0"

# Where each name lives. Any other is a name of the kernel language.
_HOMES = {
    "functions.transforms": ("jvp", "vjp"),
    "loader": ("load", "load_source"),
    "model.diagnostics": ("CompileError", "LintWarning"),
    "runtime.arrays.creation": (
        *("arange", "empty", "empty_like", "full", "ones", "pinned_empty", "to_device", "zeros", "zeros_like"),
    ),
    "runtime.arrays.device_array": ("DeviceArray",),
    "runtime.errors": ("ArgumentError", "BackendError", "KernelFault", "LaunchError", "RaceError"),
    "runtime.kernel": ("Kernel",),
    "runtime.device.current": ("backend", "device_count", "use_device"),
    "runtime.device.streams": ("Event", "Stream", "synchronize"),
    "runtime.device.timing": ("benchmark",),
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
# Public modules, imported on first use. One that fronts a part of `library/` only re-exports its names.
_MODULES = ("algorithms", "random", "testing")

if TYPE_CHECKING:
    from kernelmacro import algorithms as algorithms
    from kernelmacro import random as random
    from kernelmacro import testing as testing
    from kernelmacro.functions.transforms import jvp as jvp
    from kernelmacro.functions.transforms import vjp as vjp
    from kernelmacro.language import *  # noqa: F403
    from kernelmacro.language import bf16 as bf16
    from kernelmacro.language import f8e4m3 as f8e4m3
    from kernelmacro.language import f8e5m2 as f8e5m2
    from kernelmacro.loader import load as load
    from kernelmacro.loader import load_source as load_source
    from kernelmacro.model.diagnostics import CompileError as CompileError
    from kernelmacro.model.diagnostics import LintWarning as LintWarning
    from kernelmacro.runtime.arrays.creation import arange as arange
    from kernelmacro.runtime.arrays.creation import empty as empty
    from kernelmacro.runtime.arrays.creation import empty_like as empty_like
    from kernelmacro.runtime.arrays.creation import full as full
    from kernelmacro.runtime.arrays.creation import ones as ones
    from kernelmacro.runtime.arrays.creation import pinned_empty as pinned_empty
    from kernelmacro.runtime.arrays.creation import to_device as to_device
    from kernelmacro.runtime.arrays.creation import zeros as zeros
    from kernelmacro.runtime.arrays.creation import zeros_like as zeros_like
    from kernelmacro.runtime.arrays.device_array import DeviceArray as DeviceArray
    from kernelmacro.runtime.device.current import backend as backend
    from kernelmacro.runtime.device.current import device_count as device_count
    from kernelmacro.runtime.device.current import use_device as use_device
    from kernelmacro.runtime.device.streams import Event as Event
    from kernelmacro.runtime.device.streams import Stream as Stream
    from kernelmacro.runtime.device.streams import synchronize as synchronize
    from kernelmacro.runtime.device.timing import benchmark as benchmark
    from kernelmacro.runtime.errors import ArgumentError as ArgumentError
    from kernelmacro.runtime.errors import BackendError as BackendError
    from kernelmacro.runtime.errors import KernelFault as KernelFault
    from kernelmacro.runtime.errors import LaunchError as LaunchError
    from kernelmacro.runtime.errors import RaceError as RaceError
    from kernelmacro.runtime.kernel import Kernel as Kernel
else:

    def __getattr__(name):
        if name in _MODULES:
            return _import_module(f"kernelmacro.{name}")
        home = _import_module(f"kernelmacro.{_HOME_OF.get(name, 'language')}")
        if name == "__all__":
            return [*home.__all__, *_HOME_OF]
        if name not in _HOME_OF and name not in (*home.__all__, *home.OPTIONAL_TYPES):
            stems = (_path.join(folder, name) for folder in __path__)  # noqa: F405
            if any(_path.isfile(stem + end) for stem in stems for end in (".kpy", "/__init__.kpy")):
                return _import_module(f"kernelmacro.{name}")  # a module that is written in the kernel language
            raise AttributeError(f"module 'kernelmacro' has no attribute {name!r}")
        globals()[name] = value = getattr(home, name)
        return value

    def __dir__():
        return sorted([*__getattr__("__all__"), "__version__", *_MODULES])


def load_ipython_extension(shell: object) -> None:
    """Adds the `%%kpy` cell. IPython calls this for `%load_ext kernelmacro`."""
    _import_module("kernelmacro_hooks.ipython").register(shell)


def coverage_init(registry: object, options: object) -> None:
    """Measures the host code of `.kpy` files. coverage.py calls this for `plugins = kernelmacro`."""
    _import_module("kernelmacro_hooks.coverage_plugin").coverage_init(registry, options)


_install()

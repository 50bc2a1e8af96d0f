"""Version 1 of the names that generated modules and pickles use. Add to them, but never change or remove one.

Launcher stubs also rely on `_place()`, `_plans` and `_launch()` of a Kernel, on the `key` of what `_place()`
returns, and on `DeviceArray._view`.
"""

from builtins import Exception as Unusual  # a launcher stub leaves to a full launch whatever it cannot read
from builtins import int, max, min  # noqa: UP029
from importlib import import_module
from operator import index
from typing import Any

import numpy as np

from kernelmacro.model.instance import Lint, Site
from kernelmacro.model.instance import stored_instance as Instance
from kernelmacro.model.signature import Autotune, EnumMember, Generic, Options, Parameter, Signature
from kernelmacro.model.snapshot import ItemRef, Outcome, Snapshot, Source
from kernelmacro.model.targets import Target
from kernelmacro.model.types import (
    BF16,
    BOOL,
    C64,
    C128,
    COMPLEX,
    F8E4M3,
    F8E5M2,
    F16,
    F32,
    F64,
    FLOAT,
    I8,
    I16,
    I32,
    I64,
    INT,
    U8,
    U16,
    U32,
    U64,
    ArrayType,
    EnumType,
    StructType,
    TensorType,
    TupleType,
    TypeVariable,
    VectorType,
    ceil_div,
)
from kernelmacro.runtime.arrays.device_array import DeviceArray
from kernelmacro.runtime.arrays.reading import view, viewers
from kernelmacro.runtime.errors import restore_error
from kernelmacro.runtime.guards.frozen import key
from kernelmacro.runtime.kernel import Kernel, derive_kernel
from kernelmacro.runtime.modules.items import announce, device, extern, namespace

embed = Kernel._embed

# Names that few modules use, and that cost the others no import.
_LAZY = {
    "Baked": "runtime.modules.baked",
    "check_constants": "runtime.modules.baked",
    "check_outcomes": "runtime.modules.baked",
    "generic": "runtime.modules.generics",
    "import_item": "runtime.modules.pickling",
    "revive_item": "runtime.modules.pickling",
    "blank_struct": "runtime.modules.structs",
    "Sidecar": "runtime.modules.shipped",
    "struct": "runtime.modules.structs",
    "StructValue": "model.signature",
    "NamedValue": "model.signature",
    "SliceValue": "model.signature",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"{__name__} has no `{name}`: if a built package needs it, upgrade kernelmacro")
    return getattr(import_module(f"kernelmacro.{_LAZY[name]}"), name)

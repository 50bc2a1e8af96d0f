"""The variants of an instance: what the host's guards promise the compiler about a launch's arrays and sizes."""

from __future__ import annotations

from collections.abc import Sequence

from kernelmacro.model.layout import Slot
from kernelmacro.model.records import NamedTuple

WIDEST_ACCESS = 16  # bytes
LEAST_BOUND = 32  # smaller lengths share this bound, since a warp's threads could not be kept busier


class Form(NamedTuple):
    """How an array lies in memory."""

    unit_axis: int | None  # counted from the end: the axis whose stride is 1
    aligned: bool  # the address is a multiple of WIDEST_ACCESS; in a tile kernel, so is each other stride, in bytes
    whole: bool  # in a tile kernel, so is the length of that axis


FORMS = {  # the best first
    "aligned": Form(-1, True, True),
    "transposed": Form(-2, True, True),
    "ragged": Form(-1, True, False),
    "transposed_ragged": Form(-2, True, False),
    "unaligned": Form(-1, False, False),
    "transposed_unaligned": Form(-2, False, False),
    "strided": Form(None, False, False),
}


class Variant(NamedTuple):
    """A kernel without tiles has only FIRST, UNALIGNED and GENERAL, and in the first two its arrays are C-contiguous.

    Unless `general`, an `over` launch has a thread for every point, no grid is larger than `grid=`, and (but for
    `address_type="i64"`) every size and offset is within `layout.NARROW_LIMIT`.
    """

    general: bool = False
    rest: str = "aligned"  # the form of the arrays that `forms` does not name
    forms: tuple[tuple[str, str], ...] = ()  # each array's `slot_name`, with a key of FORMS
    bounds: tuple[tuple[str, int], ...] = ()  # each length's `slot_name`, with its `bound_of`
    in_memory: tuple[int, ...] = ()  # on a GPU, the slots that hold a scalar's address in place of its value

    def form(self, array: str) -> Form:
        return FORMS[dict(self.forms).get(array, self.rest)]

    def weaker(self) -> Variant:
        """One of the three, which also serves this variant's launches. A built package has those."""
        forms = [self.rest, *dict(self.forms).values()]
        if self.general or self == UNALIGNED or any(FORMS[form].unit_axis != -1 for form in forms):
            return GENERAL
        return FIRST if self.bounds and not self.forms else UNALIGNED


FIRST, UNALIGNED, GENERAL = Variant(), Variant(rest="unaligned"), Variant(True, "strided")
_NAMED = {"aligned": FIRST, "unaligned": UNALIGNED, "general": GENERAL}


def slot_name(path: tuple[str | int, ...], axis: int | None = None) -> str:
    """An array, an extent, or with `axis` one of an array's lengths, as a kernel would write it."""
    whole = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)[1:]
    return whole if axis is None else f"{whole}.shape[{axis}]"


def length_names(passed: Sequence[Slot]) -> dict[int, str]:
    """The names of the slots that hold lengths, by their numbers."""
    lengths = ((number, slot) for number, slot in enumerate(passed) if slot.role in ("extent", "length"))
    return {number: slot_name(slot.path, slot.axis if slot.role == "length" else None) for number, slot in lengths}


def read_variant(text: str, has_tiles: bool, passed: Sequence[Slot]) -> Variant:
    """The variant that a user names, as in "unaligned" or "b=transposed, C<=4096". Raises ValueError for no variant."""
    arrays, lengths = [slot_name(slot.path) for slot in passed if slot.role == "pointer"], length_names(passed).values()
    variant, forms, bounds = FIRST, {}, {}
    for part in map(str.strip, str(text).split(",")):
        name, relation, value = map(str.strip, part.partition("<=" if "<=" in part else "="))
        if part in _NAMED:
            variant = _NAMED[part]
        elif not (has_tiles and relation):
            more = ", or describe arrays and lengths as in 'b=transposed, C<=4096'" if has_tiles else ""
            raise ValueError(f"there is no variant {part!r}; write 'aligned', 'unaligned' or 'general'{more}")
        elif name not in (known := arrays if relation == "=" else lengths):
            kind = "array" if relation == "=" else "run-time length"
            raise ValueError(f"the kernel has no {kind} `{name}`; it has {', '.join(known) or 'none'}")
        elif relation == "=" and value in FORMS:
            forms[name] = value
        elif relation == "=":
            raise ValueError(f"there is no form {value!r} of an array; write one of {', '.join(FORMS)}")
        elif value.isdecimal():
            bounds[name] = bound_of(int(value))
        else:
            raise ValueError(f"a length's bound is a whole number, as in '{name}<=4096', not {value!r}")
    different = ((name, form) for name, form in forms.items() if form != variant.rest)
    return variant._replace(forms=tuple(sorted(different)), bounds=tuple(sorted(bounds.items())))


def bound_of(length: int) -> int:
    """The least power of two that it does not pass."""
    return max(LEAST_BOUND, 1 << (length - 1).bit_length())

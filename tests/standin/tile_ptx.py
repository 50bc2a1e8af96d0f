"""Translates the inline PTX of tile kernels to calls of device/tile_instructions.h, for build_module.py."""

import re
import sys

OPCODES = re.compile(
    r"\b(ldmatrix|stmatrix|mma|wgmma|setmaxnreg|cp\.async|mbarrier|bar|fence\.(proxy|mbarrier_init))\."
)
# g++ then calls the driver before each access to memory. The sanitizer's own library is left out.
WATCHING = [
    "-Wno-psabi",
    "-fsanitize=thread",
    "--param=tsan-instrument-func-entry-exit=0",
    "-nodefaultlibs",
    "-lm",
    "-lc",
    "-lgcc",
]

_SHARED = r"\.shared(?:::cta)?"
_SHAPE = r"m(?P<m>\d+)n(?P<n>\d+)k(?P<k>\d+)"
_TYPES = r"\.(?P<d>\w+)\.(?P<a>\w+)\.(?P<b>\w+)"
_PRODUCT = "{site}, {{{m}, {n}, {k}, Type::{d}, Type::{a}, Type::{b}}}"
_MATRICES = rf"matrix\.sync\.aligned\.m8n8\.x[124](?P<trans>\.trans)?{_SHARED}\.b16"
_TENSOR = r"cp\.async\.bulk\.tensor\.[1-5]d"
# {0} and so on are the operands, {last} is the last, and {rest} is those after the third. A group that did not match
# is `false`, and one that starts with a dot is `true`.
FORMS = {
    r"\.reg": "bool {last}",
    r"setp\.ne\.[bu]32": "{0} = {1} != {2}",
    r"selp\.[bu]32": "{0} = {3} ? {1} : {2}",
    rf"ld{_MATRICES}": "move_matrices({site}, false, {trans}, {0}, {1})",
    rf"st{_MATRICES}": "move_matrices({site}, true, {trans}, {1}, {0})",
    rf"mma\.sync\.aligned\.{_SHAPE}\.row\.col{_TYPES}\.(?P=d)": f"mma({_PRODUCT}, {{0}}, {{1}}, {{2}}, {{3}})",
    rf"wgmma\.mma_async\.sync\.aligned\.{_SHAPE}{_TYPES}": f"wgmma({_PRODUCT}, {{0}}, {{1}}, {{2}}, {{{{{{rest}}}}}})",
    r"wgmma\.fence\.sync\.aligned": "wgmma_fence({site})",
    r"wgmma\.commit_group\.sync\.aligned": "wgmma_commit({site})",
    r"wgmma\.wait_group\.sync\.aligned": "wgmma_wait({site}, {0})",
    r"setmaxnreg(?:(?P<grows>\.inc)|\.dec)\.sync\.aligned\.u32": "set_registers({site}, {grows}, {0})",
    rf"cp\.async\.c[ag]{_SHARED}\.global(?:\.L2::\d+B)?": "copy({0}, {1}, {2}, {last})",
    r"cp\.async\.commit_group": "copy_commit()",
    r"cp\.async\.wait_group": "copy_wait({0})",
    r"cp\.async\.wait_all": "copy_commit(), copy_wait(0)",
    rf"{_TENSOR}\.shared::(?:cluster|cta)\.global(?:\.tile)?\.mbarrier::complete_tx::bytes": (
        "tensor_load({0}, {1}, {2})"
    ),
    rf"{_TENSOR}\.global\.shared::cta(?:\.tile)?\.bulk_group": "tensor_store({0}, {1})",
    r"cp\.async\.bulk\.commit_group": "store_commit()",
    r"cp\.async\.bulk\.wait_group(?P<read>\.read)?": "store_wait({read}, {0})",
    rf"mbarrier\.init{_SHARED}\.b64": "barrier_init({0}, {1})",
    rf"mbarrier\.inval{_SHARED}\.b64": "barrier_invalidate({0})",
    rf"mbarrier\.arrive{_SHARED}\.b64": "barrier_arrive({1}, 1)",
    rf"mbarrier\.expect_tx(?:\.relaxed\.cta)?{_SHARED}\.b64": "barrier_expect({0}, {1})",
    rf"mbarrier\.arrive\.expect_tx{_SHARED}\.b64": "barrier_expect({1}, {2}), barrier_arrive({1}, 1)",
    rf"mbarrier\.(?:try|test)_wait\.parity{_SHARED}\.b64": "{0} = barrier_try_wait({1}, {2})",
    r"bar(?:(?P<waits>\.sync)|\.arrive)": "named_barrier({site}, {waits}, {0}, {1})",
    r"bar\.red\.or\.pred": "{0} = named_barrier({site}, true, {1}, {2}, {3})",
    r"fence\.proxy\.async(?:\.shared::cta)?": "proxy_fence()",
}


def translate(ptx, operand_list, site):
    """An `asm` statement, as a lambda that takes its operands, since a macro may stand for several of them."""
    statements = re.sub(r"^\{(.*)\}$", r"\1", re.sub(r"\\[nt]", " ", ptx).strip()).split(";")
    body = "".join(f"{_statement(text.strip(), site)}; " for text in statements if text.strip())
    count = 1 + max(map(int, re.findall(r"%(\d+)", ptx)), default=-1)
    parameters = ", ".join(f"auto&& o{n}" for n in range(count))
    outputs_and_inputs = _split(re.sub(r'"[^"]*"', "", operand_list), ":")[1:3]
    names = sorted({"Registers", "Type", "u64", *re.findall(r"(\w+)\(", body)})  # the kernel may have namesakes
    body = "".join(f"using standin::tiles::{name}; " for name in names) + body
    return f"[]({parameters}) {{ {body}}}({', '.join(filter(None, outputs_and_inputs))});"


def _statement(text, site):
    opcode, _, rest = text.partition(" ")
    operands = [_operand(part) for part in _split(rest.removeprefix(".pred"), ",")]
    for pattern, form in FORMS.items():
        if match := re.fullmatch(pattern, opcode):
            if opcode.startswith("mbarrier.arrive.shared") and len(operands) > 2:
                break
            if opcode.startswith(("selp", "setp", "mbarrier.t")):
                operands[0] = operands[0].removeprefix("(u64)")
            if opcode.startswith("wgmma") and len(operands) == 7:  # only B can be transposed, as A is in registers
                operands.insert(6, "0")
            groups = {
                name: "false" if value is None else "true" if value[0] == "." else value
                for name, value in match.groupdict().items()
            }
            modifiers = ", ".join(f"u64({each})" for each in operands[3:])
            return form.format(*operands, site=site, last=operands[-1], rest=modifiers, **groups)
    sys.exit(f"stand-in: it does not know `{text}`")


def _operand(text):
    if text.startswith("{"):
        return "Registers" + re.sub(r"%(\d+)", r"&o\1", text)
    return re.sub(r"%(\d+)", r"(u64)o\1", text.strip("[]"))


def _split(text, separator):
    """Splits at the separators that stand outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts]

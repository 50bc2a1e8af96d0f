"""Builds the recorded text of a cubin or of PTX for the host: build_module.py IMAGE NAME.

The stand-in driver runs a copy of this, which lies beside its `settings.json`.
"""

import hashlib
import json
import os
import re
import struct
import subprocess
import sys

sys.path.append(os.path.dirname(__file__))  # an isolated Python leaves it out

import tile_ptx

# Strings and comments come first, so that nothing inside them is taken for code.
TOKENS = re.compile(
    r"""(?P<constraint>"[=+]?[fdrlhn]"(?=\())"""  # in a macro that lists operands
    r"""|(?P<kept>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|//[^\n]*|/\*.*?\*/)"""
    r"""|\b(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\(\s*(?P<ptx>(?:"[^"]*"\s*)+)(?P<operands>[^;]*)\)\s*;"""
    r"|\bextern\s+(?P<dynamic>[^;{}()]*?__shared__[^;{}]*?\[\s*\])\s*;"
    r"|(?P<loop>\bwhile\s*\()|(?P<endless>\bfor\s*\(\s*;\s*;\s*\))",
    re.DOTALL,
)
# The attributes of a kernel in a cubin's `.nv.info` sections.
MAX_THREADS, PARAMETER, ARGUMENT_BYTES, REGISTERS, CLUSTER, LARGE_PARAMETER = 0x05, 0x17, 0x19, 0x2F, 0x3D, 0x45


def translate(token, sites):
    """Adds each tile instruction to `sites`."""
    if token["constraint"]:
        return ""
    if token["kept"]:
        return token["kept"]
    if token["dynamic"]:
        return f"extern {token['dynamic'].replace('__shared__', '')} __asm__(STANDIN_SHARED);"
    if token["loop"]:
        return "while (standin::turn(), "
    if token["endless"]:
        return "for (;; standin::turn())"
    ptx = "".join(token["ptx"].split('"')[1::2])
    if tile_ptx.OPCODES.search(ptx):
        sites.append(ptx)
        return tile_ptx.translate(ptx, token["operands"], len(sites))
    return translate_ptx(ptx, token["operands"]) if ptx else ";"


def translate_ptx(instruction, operand_list):
    """One instruction, as a call of its namesake in device/ptx.h."""
    values = [part.strip(" \n,:") for part in re.split(r'"[^"]*"', operand_list)]
    values = [value for value in values if value]
    opcode, _, rest = instruction.strip().rstrip(";").partition(" ")

    def operand(text):
        text = text.strip(" []")
        if text.startswith("%%"):
            return f"standin::ptx::{text[2:].replace('.', '_')}()"
        return values[int(text[1:])] if text.startswith("%") else text

    name = {"ld": "load", "st": "store"}.get(opcode.split(".")[0], opcode.replace(".", "_"))
    return f"standin::ptx::{name}({', '.join(operand(text) for text in rest.split(',') if text)});"


# The instructions of hand-written PTX, which has no recorded text. Registers and parameters become variables.
INSTRUCTIONS = {
    r"(mov\.u32|cvt\.u64\.u32|ld\.param\.u64)": "{0} = {1}",
    r"add\.u64": "{0} = {1} + {2}",
    r"mul\.wide\.u32": "{0} = u64({1}) * {2}",
    r"mad\.(wide\.u32|lo\.u64)": "{0} = u64({1}) * {2} + {3}",
    r"div\.u64": "{0} = {1} / {2}",
    r"rem\.u64": "{0} = {1} % {2}",
    r"setp\.lt\.u64": "{0} = {1} < {2}",
    r"ld\.u\d+": "{0} = *({type}*){1}",
    r"st\.u\d+": "*({type}*){0} = {1}",
    r"bra": "goto {0}",
    r"ret": "return",
}
SPECIAL_REGISTERS = {"%tid": "threadIdx", "%ctaid": "blockIdx", "%ntid": "blockDim", "%nctaid": "gridDim"}


def translate_kernel(ptx):
    """C++ for a hand-written kernel."""

    def statement(match):
        guard, opcode, rest = match.groups()
        (form,) = (form for pattern, form in INSTRUCTIONS.items() if re.fullmatch(pattern, opcode))
        operands = (operand.strip(" []") for operand in rest.split(","))
        return f"if ({guard or 'true'}) {form.format(*operands, type=opcode.rpartition('.')[2])};"

    text = re.sub(r"(?m)^\s*(?:@(\w+) )?([a-z][\w.]*)\b(?!:)(.*);", statement, ptx.partition(".entry")[2])
    text = re.sub(r"%\w+", lambda name: SPECIAL_REGISTERS[name[0]], re.sub(r"\.(param|reg) \.", "", text))
    types = "".join(f"using u{bits} = __UINT{bits}_TYPE__;\n" for bits in (8, 16, 32, 64))
    return f'{types}using pred = bool;\nextern "C" void{text}'


def read_sections(cubin):
    """The size, `sh_info` and content of each section, by name."""
    (start,), (entry_size, count, names_index) = (
        struct.unpack_from("Q", cubin, 40),
        struct.unpack_from("3H", cubin, 58),
    )
    headers = [struct.unpack_from("IIQQQQII", cubin, start + n * entry_size) for n in range(count)]
    names = cubin[headers[names_index][4] :]
    return {
        names[name : names.index(0, name)].decode(): (size, info, cubin[offset : offset + size])
        for name, _, _, _, offset, size, _, info in headers
    }


def read_attributes(content):
    position = 0
    while position < len(content):
        form, attribute, short = struct.unpack_from("BBH", content, position)
        length = short if form == 4 else 0
        yield attribute, content[position + 4 : position + 4 + length] if length else short
        position += 4 + length


def describe_kernel(name, sections, arch):
    """The kernel's `standin::Kernel`, from what the real compiler put in the cubin."""
    attributes = list(read_attributes(sections[f".nv.info.{name}"][2]))
    single = dict(attributes)
    parameters = sorted(
        (offset, size >> 18 if attribute == PARAMETER else size & 0xFFFF)
        for attribute, value in attributes
        if attribute in (PARAMETER, LARGE_PARAMETER)
        for offset, size in [struct.unpack("6xHI", value)]
    )
    counts = dict(struct.unpack("II", v) for a, v in read_attributes(sections[".nv.info"][2]) if a == REGISTERS)
    registers = counts[sections[f".text.{name}"][1] & 0xFFFFFF]
    shared = max(0, sections.get(f".nv.shared.{name}", [0])[0] - (1024 if arch >= 90 else 0))  # the system's part
    x, y, z = struct.unpack("3I", single.get(MAX_THREADS, bytes(12)))
    cluster = struct.unpack("3I", single[CLUSTER]) if CLUSTER in single else (1, 1, 1)
    indices = ", ".join(map(str, range(len(parameters))))
    entry = f"standin::Entry<&::{name}, decltype(&::{name}), standin::Indices<{indices}>>"
    table = "".join(f"{{{offset}, {size}}}, " for offset, size in parameters)
    return (
        f"static const standin::Parameter standin_{name}[] = {{{table}{{}}}};\n",
        f'{{"{name}", {single.get(ARGUMENT_BYTES, 0)}, {len(parameters)}, standin_{name}, {registers}, {shared}, '
        f"{x * y * z}, {{{', '.join(map(str, cluster))}}}, {entry}::check, {entry}::run}},\n",
    )


def describe_module(cubin, ptx_arch):
    (flags,) = struct.unpack_from("I", cubin, 48)
    arch = (flags >> 8 if cubin[8] >= 8 else flags) & 0xFF
    sections = read_sections(cubin)
    names = [section.removeprefix(".nv.constant0.") for section in sections if section.startswith(".nv.constant0.")]
    kernels = [describe_kernel(name, sections, arch) for name in names if not name.startswith("_Z")]
    exported = 'extern "C" __attribute__((visibility("default")))'
    table_head = f"{ptx_arch or arch}, {int(bool(ptx_arch))}"
    return arch, (
        f'\n#line 1 "the stand-in\'s table"\n{"".join(table for table, _ in kernels)}'
        f"static const standin::Kernel standin_kernels[] = {{{''.join(kernel for _, kernel in kernels)}{{}}}};\n"
        f"{exported} const standin::Module standin_module = {{{table_head}, standin_kernels}};\n"
        f'extern "C" {{ __attribute__((visibility("default"))) thread_local char standin_shared_anchor; }}\n'
    )


def read(path):
    with open(path, "rb") as file:
        return file.read()


def main(image_path, name):
    folder = os.path.dirname(__file__)
    settings = json.loads(read(f"{folder}/settings.json"))
    recorded, scratch = f"{settings['texts']}/{name}.cu", f"{image_path}.made"
    image = cubin = read(image_path)
    is_ptx, ptx_arch = not image.startswith(b"\x7fELF"), None
    if os.path.exists(recorded):
        text = read(recorded).decode()
    elif is_ptx and b"Cuda compilation tools" not in image:
        text = translate_kernel(image.decode())
    else:
        sys.exit("stand-in: this image was not made by the recording nvcc or NVRTC, so its text is unknown")
    if is_ptx:
        ptx_arch = int(re.search(rb"\.target sm_(\d+)", image)[1])
        target = re.search(rb"\.target (\w+)", image)[1].decode() if ptx_arch >= 75 else "sm_75"  # CUDA 13's oldest
        ptx_arch = None if target.endswith("a") else ptx_arch  # no later GPU runs it
        with open(image_path, "wb") as file:  # NVRTC may be newer than the toolkit's assembler
            file.write(re.sub(rb"(?m)^\.version 9\.\d+", b".version 9.0", cubin))
        subprocess.run([settings["ptxas"], f"-arch={target}", image_path, "-o", scratch], check=True)
        cubin = read(scratch)
        os.unlink(scratch)
    arch, table = describe_module(cubin, ptx_arch)
    includes = re.findall(r"(?m)^//(-I.*)$", text)
    sites = []
    translated = TOKENS.sub(lambda token: translate(token, sites), text)
    table += (
        'extern "C" char standin_shared[] __asm__(STANDIN_SHARED);\nchar* standin_dynamic_start = standin_shared;\n'
    )
    is_watched = bool(sites) or "km::tile_barrier" in text
    table += "bool standin_is_watched;\n" if is_watched else ""
    alignments = re.findall(r"\bextern\s+__shared__\s+__align__\((\d+)\)", text)
    shared = "standin_aligned_shared" if any(int(each) > 16 for each in alignments) else "standin_dynamic_shared"
    # Copies of one kernel in different folders share a build.
    text = re.sub(r"(?m)^\s*(#line .*|#pragma unroll.*|//-I.*)$", "", translated)
    headers = f'#include "builtins.h"\n#include "tile_instructions.h"\n#define STANDIN_SHARED "{shared}"'
    source = f"{headers}\n#define __CUDA_ARCH__ {arch}0\n{text}{table}".encode()
    library = f"{folder}/modules/{hashlib.sha1(source).hexdigest()}.so"
    if not os.path.exists(library):
        command = [*settings["compile"], *includes, "-shared", "-xc++", "-", "-o", scratch, *settings["link"]]
        command += tile_ptx.WATCHING if is_watched else []
        if subprocess.run(command, input=source, env={"PATH": settings["path"]}).returncode:
            sys.exit(f"stand-in: the host compiler refused {recorded}")
        os.replace(scratch, library)
    os.symlink(library, scratch)
    os.replace(scratch, f"{folder}/modules/{name}.so")


if __name__ == "__main__":
    main(*sys.argv[1:])

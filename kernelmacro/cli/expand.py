"""Print what a .kpy module expands to, without running it.

examples:
  python -m kernelmacro.expand blas.kpy
  python -m kernelmacro.expand blas --emit ptx --kernel saxpy --link T=f32 --arch sm_90
"""

from __future__ import annotations

import argparse
import os
from typing import TYPE_CHECKING

from kernelmacro.cli.inputs import InputError, architectures, read_file_or_module
from kernelmacro.cli.terminal import show_code, show_error

if TYPE_CHECKING:
    from kernelmacro.macro.expansion import Expansion
    from kernelmacro.macro.instances import Linked
    from kernelmacro.model.derivatives import Mode
    from kernelmacro.model.instance import Request

_LANGUAGES = {
    **{"host": "python", "cuda": "cuda", "ir": "python", "ptx": "ptx", "sass": "nasm", "pyi": "python"},
    **{"vjp": "cuda", "jvp": "cuda"},
}
_DEFAULT_ARCH = 80


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", metavar="FILE_OR_MODULE", help="a .kpy file, or the dotted name of its module")
    parser.add_argument("--emit", choices=_LANGUAGES, default="host", help="what to print (default: the Python module)")
    parser.add_argument("--after", metavar="PASS", help="for ir: stop after this pass of the compiler, such as `lower`")
    parser.add_argument("--kernel", metavar="NAME", help="only this kernel")
    parser.add_argument(
        "--link", action="append", default=[], metavar="T=f32", help="bind generics, as in #[link(...)]; repeatable"
    )
    parser.add_argument("--arch", metavar="sm_90", help=f"for ptx and sass (default: sm_{_DEFAULT_ARCH})")
    parser.add_argument(
        "--variant", default="aligned", metavar="NAME", help="of the code: aligned (the default), unaligned or general"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write to this file")


def run(options: argparse.Namespace) -> int:
    from kernelmacro.macro.expansion import expand

    if options.after is not None:
        _check_pass_name(options.after, options.emit)
    if options.variant != "aligned" and options.emit in ("host", "pyi"):
        raise InputError("--variant chooses among a kernel's compiled forms: add --emit cuda, ir, ptx or sass")
    archs = architectures([options.arch] if options.arch else [])
    expansion = expand(read_file_or_module(options.target))
    expansion.code()  # for the mistakes in host code that only Python's compiler finds
    _check_kernel_name(expansion, options.kernel)
    if options.link:
        expansion = _relinked(expansion, options.kernel, ", ".join(options.link))
    for lint in expansion.lints:
        show_error(lint.rendered + "\n")
    text = _emitted(expansion, options, archs)
    if options.output in (None, "-"):
        show_code(text, _LANGUAGES[options.emit])
    elif os.path.realpath(options.output) in {os.path.realpath(s.path) for s in expansion.module.snapshot.sources}:
        raise InputError(f"{options.output} is a source of this expansion: write to another file")
    else:
        with open(options.output, "w", encoding="utf-8") as file:
            file.write(text)
    return 0


def _check_pass_name(name: str, emit: str) -> None:
    from kernelmacro.compiler import PASSES

    if emit != "ir":
        raise InputError("--after chooses a stage of the IR: add --emit ir")
    if name not in (known := [each.name for each in PASSES]):
        raise InputError(f"there is no pass `{name}`; the passes are, in order: {', '.join(known)}")


def _check_kernel_name(expansion: Expansion, name: str | None) -> None:
    from kernelmacro.model.diagnostics import did_you_mean

    known = [*expansion.kernels, *(link.name for link in expansion.module.links)]
    if name is not None and name not in known:
        remedy = did_you_mean(name, known) or f"its kernels are: {', '.join(known) or 'none'}"
        raise InputError(f"{expansion.module.source.path} has no kernel `{name}`; {remedy}")


def _relinked(expansion: Expansion, only: str | None, text: str) -> Expansion:
    """The expansion in which each kernel that takes these bindings has them in all its instances."""
    from kernelmacro.frontend import read_link
    from kernelmacro.frontend.items import NotUsable
    from kernelmacro.macro.expansion import Expansion
    from kernelmacro.macro.instances import specialise_link
    from kernelmacro.model.diagnostics import CompileError, Diagnostic

    module = expansion.module
    owners = [(kernel, [bound for bound, _ in kernel.links] or [{}], None) for kernel in expansion.kernels.values()]
    targets = [*owners, *((link.kernel, [link.bindings], link) for link in module.links if link.name == only)]
    changed: dict[str, list[Linked]] = {}
    refusals: list[str] = []
    errors: list[Diagnostic] = []
    for kernel, own, link in targets:
        name = link.name if link else kernel.name
        if only not in (None, name):
            continue
        try:
            given = read_link(kernel, text)
        except (CompileError, NotUsable) as error:
            reason = error.diagnostics[0] if isinstance(error, CompileError) else error
            refusals.append(f"{name}: {reason.message}" + (f"; {reason.remedy}" if reason.remedy else ""))
            continue
        distinct = {repr(sorted((old | new).items())): old | new for new in given for old in own}
        found = [linked for bound in distinct.values() for linked in specialise_link(kernel, bound, errors)]
        changed[name] = [linked._replace(link=link) for linked in found]
    if errors:
        raise CompileError(errors)
    if not changed:
        raise InputError("\n  ".join([f"no kernel takes --link {text}", *refusals]))
    kept = [linked for linked in expansion.linked if linked.name not in changed]
    return Expansion(module, [*(linked for found in changed.values() for linked in found), *kept])


def _emitted(expansion: Expansion, options: argparse.Namespace, archs: tuple[str, ...]) -> str:
    from kernelmacro.macro.pyi import pyi

    emit, only = options.emit, options.kernel
    if emit == "pyi":
        return pyi(expansion.module)
    if emit == "host":
        return expansion.text if only is None else expansion.kernel_text(only)
    chosen = _instances(expansion, only)
    texts = [(linked, text) for linked in chosen for text in _instance_texts(linked, options, archs)]
    if len(texts) == 1:
        return texts[0][1]
    return "\n".join(f"{'#' if emit == 'ir' else '//'} ---- {linked} ----\n{text}" for linked, text in texts)


def _instances(expansion: Expansion, only: str | None) -> list[Linked]:
    from kernelmacro.macro.instances import open_names

    chosen = [linked for linked in expansion.linked if only in (None, linked.name)]
    covered = {linked.kernel.name for linked in chosen}
    kernels = {**expansion.kernels, **{link.name: link.kernel for link in expansion.module.links if link.name == only}}
    generic = [
        f"`{name}` is generic and has no instance: give --link "
        + ",".join(f"{needed}=..." for needed in open_names(kernel.signature, {}))
        for name, kernel in kernels.items()
        if only in (None, name) and kernel.name not in covered
    ]
    if not chosen:
        raise InputError("\n".join(generic) or f"{expansion.module.source.path} has no kernels")
    for note in generic:
        show_error(f"kernelmacro: warning: {note}")
    return list({linked.instance.entry_point: linked for linked in chosen}.values())


def _instance_texts(linked: Linked, options: argparse.Namespace, archs: tuple[str, ...]) -> list[str]:
    from kernelmacro.compiler import ir_text, signature_of, specialise
    from kernelmacro.model.targets import CUDA, Target
    from kernelmacro.model.variants import read_variant
    from kernelmacro.toolchain import gpu

    has_tiles, texts, first, heading = linked.kernel.options.has_tiles, [], linked.request, ""
    if options.emit in ("vjp", "jvp"):
        first, heading = _derived(linked, options.emit)
    try:
        variant = read_variant(options.variant, has_tiles, first.slots(signature_of(first)))
    except ValueError as error:
        raise InputError(f"{linked}: {error}") from None
    for arch in archs or (f"sm_{max(_DEFAULT_ARCH, linked.instance.target.arch)}",):
        target = Target("cuda", gpu.arch_number(arch)) if has_tiles else CUDA
        request = first._replace(variant=variant, target=target)
        if options.emit == "ir":
            texts.append(ir_text(request, options.after))
        else:
            instance = linked.instance if request == linked.request else specialise(request)
            make = gpu.ptx if options.emit == "ptx" else gpu.sass
            texts.append(heading + instance.source if _LANGUAGES[options.emit] == "cuda" else make(instance, arch))
    return [text if text.endswith("\n") else text + "\n" for text in dict.fromkeys(texts)]


def _derived(linked: Linked, mode: Mode) -> tuple[Request, str]:
    """The request for the derived kernel, and a comment on its arrays."""
    from kernelmacro.macro.derivatives import parts_in_words, planned, usual_derivations

    if not (wanted := usual_derivations(linked, mode)):
        raise InputError(f"{linked} has no derivative, as it needs both a `MutArray` of floats and floats to read")
    request = planned(linked.request, wanted[0])
    return request, parts_in_words(request)

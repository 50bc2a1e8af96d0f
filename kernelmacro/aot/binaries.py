"""Compiles instances to machine code, in parallel."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from typing import NamedTuple

from kernelmacro.model.diagnostics import CompileError, Diagnostic
from kernelmacro.model.instance import Instance
from kernelmacro.model.targets import CPU
from kernelmacro.runtime.modules.shipped import Shipped
from kernelmacro.toolchain import gpu, nvidia, portable, prebuilt
from kernelmacro.toolchain.compatibility import abilities

_BAR_WIDTH = 30


class Targets(NamedTuple):
    """The machines to build for, and how many compilers may run at once."""

    archs: tuple[str, ...] = ()
    cpu: bool = False
    jobs: int | None = None


class _Job(NamedTuple):
    name: str  # and label, as `prebuilt.register` takes them
    label: str
    make: Callable[[], bytes]


def compile_all(instances: Iterable[Shipped], targets: Targets) -> dict[str, dict[str, bytes]]:
    """The binaries of each entry point. Raises one CompileError for all that the compilers refuse."""
    jobs = list({job[:2]: job for each in instances for job in _jobs(each, targets)}.values())
    errors: list[Diagnostic] = []
    pool = ThreadPoolExecutor(targets.jobs or os.cpu_count())
    try:
        futures = [pool.submit(job.make) for job in jobs]
        for done, future in enumerate(as_completed(futures), 1):
            try:
                future.result()
            except CompileError as error:
                errors += error.diagnostics
            _show_progress(done, len(jobs))
    finally:
        pool.shutdown(cancel_futures=True)
    if errors:
        raise CompileError(sorted(errors, key=lambda error: (str(error.span), error.message)))
    binaries: dict[str, dict[str, bytes]] = defaultdict(dict)
    for job, future in zip(jobs, futures, strict=True):
        binaries[job.name][job.label] = future.result()
    return binaries


def assembler_lints(instances: Iterable[Shipped], targets: Targets) -> list[tuple[str, Diagnostic]]:
    """The (level, diagnostic) of each lint that ptxas's reports cause."""
    pairs = [(each.instance, arch) for each in instances for arch in _archs_for(each, targets)]
    return [lint for i, arch in pairs for lint in gpu.lints(_rooted(i), arch, _compile(i, arch, "cubin"))]


def driver_needs(binaries: Mapping[str, Mapping[str, bytes]]) -> list[str]:
    """A sentence for each release of CUDA that made some of the PTX."""
    labels: dict[tuple[int, int], set[str]] = defaultdict(set)
    for images in binaries.values():
        for label in (label for label in images if label.startswith("compute_")):
            labels[prebuilt.release_of(images[label])].add(label)
    return [
        f"GPUs that use the PTX ({', '.join(sorted(names))}) need a driver for CUDA {major}.{minor} or newer."
        for (major, minor), names in sorted(labels.items())
    ]


def _archs_for(shipped: Shipped, targets: Targets) -> list[str]:
    """The architectures that have the instance's features. If there are none, all, so that compiling reports why."""
    least = shipped.instance.target
    if shipped.arch:
        own = [arch for arch in targets.archs if gpu.arch_number(arch) == shipped.arch]
        return [f"sm_{shipped.arch}a"] if least.is_exclusive else own
    return [arch for arch in targets.archs if gpu.arch_number(arch) >= least.arch] or list(targets.archs)


def _jobs(shipped: Shipped, targets: Targets) -> Iterator[_Job]:
    instance, name = shipped.instance, shipped.instance.entry_point
    if instance.target == CPU:
        yield _Job(prebuilt.POOL, prebuilt.host_platform(), portable.build_pool)
        yield from (_Job(name, label, partial(portable.build_kernel, instance, label)) for label in portable.labels())
    elif (archs := _archs_for(shipped, targets)) or shipped.arch:
        yield from (_Job(name, arch, partial(_image, instance, arch, "cubin")) for arch in archs)
        # PTX runs only on newer GPUs, so a GPU between two of these architectures needs the PTX of the older one.
        numbers = [gpu.arch_number(arch) for arch in archs] or [shipped.arch]
        for number in () if instance.target.is_exclusive else sorted({min(numbers), max(numbers)}):
            yield _Job(name, f"compute_{number}", partial(_image, instance, f"sm_{number}", "ptx"))


def _rooted(instance: Instance) -> Instance:
    """Puts `/package/ops.kpy` in the `#line` directives. Compilers prefix a relative path with the build folder."""
    source, marks = re.subn(r'(?m)^(#line \d+ ")', r"\1/", instance.source)
    return instance._replace(source=f'#line 1 "/{nvidia.FILE_NAME}"\n{source}') if marks else instance


def _compile(instance: Instance, arch: str, kind: nvidia.Kind) -> nvidia.Output:
    """Of several releases of one compiler, uses the oldest that supports the GPU, as more drivers load its code."""
    usual = gpu.compiler_for(instance)
    releases = [found for found in gpu.compilers_for(instance) if found.name == usual.name]
    able = [found for found in releases if gpu.arch_number(arch) in abilities(found).architectures]
    oldest = min(able, key=lambda found: abilities(found).release, default=usual)
    return gpu.build(_rooted(instance), arch, kind, oldest)


def _image(instance: Instance, arch: str, kind: nvidia.Kind) -> bytes:
    return _compile(instance, arch, kind).image


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (_BAR_WIDTH * done // total)
        print(
            f"\rcompiling [{bar:{_BAR_WIDTH}}] {done}/{total}", end="\n" * (done == total), file=sys.stderr, flush=True
        )

"""The long run: prints each program that is refused or wrong, and then how the programs ended."""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import nullcontext
from unittest import mock

import standin
from plain_oracle.batch import little_optimisation

import kernelmacro as km
from kernelmacro.compiler import pipeline
from kernelmacro.runtime.launch import self_check
from kernelmacro.toolchain import nvidia, nvrtc
from tile_oracle.generator import draw
from tile_oracle.idioms import BODIES, idiom
from tile_oracle.verdicts import AGREES, BOTH_RAISE, Verdict, judge

THOROUGH_EVERY = 16  # one of so many programs is fully optimised
SLOW = 6  # seconds


def hurried_nvrtc():
    """The stand-in never runs the machine code. It does count the registers that `setmaxnreg` hands on."""

    def flags(source):
        return nvidia.flags(source) + ["--Ofast-compile=max"] * ("setmaxnreg" not in source)

    return mock.patch.object(nvrtc, "flags", flags)


def start(options):
    gc.set_threshold(200_000)  # syntax trees are large, and the default collects them over and over
    pipeline.VERIFY_EVERY_PASS = options.verify
    if options.stand_in:
        os.environ["STANDIN_DEVICES"] = options.stand_in
        standin.activate("nvrtc")
        self_check.TRIED = frozenset({int(options.stand_in)})


def run(options, program):
    """The verdicts, and the tile instructions that ran."""
    backend, hurried = ("cuda", hurried_nvrtc) if options.stand_in else (options.backend, little_optimisation)
    is_singled_out = len(options.only) == 1 and options.only != ["idioms"]
    with km.backend(backend), hurried() if program.seed % THOROUGH_EVERY and not is_singled_out else nullcontext():
        verdicts = judge(program)
    return verdicts, [name for name, count in standin.take_tile_counts().items() if count] if options.stand_in else []


def main():
    parser = argparse.ArgumentParser(prog="python -m tile_oracle", description=__doc__)
    parser.add_argument("only", nargs="*", help="seeds, or the names of idioms, or `idioms` for all of those")
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program; each later one adds 1")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--stand-in", metavar="90", help="run on `cuda`, with the stand-in posing as this architecture")
    parser.add_argument("--verify", action="store_true", help="verify the IR after every pass")
    options = parser.parse_args()
    names = BODIES if options.only == ["idioms"] else options.only
    cache = tempfile.TemporaryDirectory()  # no other program should find what was compiled in a hurry
    os.environ["KERNELMACRO_CACHE_DIR"] = cache.name
    endings, instructions, worker = Counter(), Counter(), None
    for name in names or map(str, range(options.seed, options.seed + options.programs)):
        program = draw(int(name)) if name.isdecimal() else idiom(name)
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("fork"), start, (options,))
        started = time.monotonic()
        try:
            verdicts, used = worker.submit(run, options, program).result()
        except BrokenProcessPool:
            verdicts, used = [Verdict(program, 0, "mismatch: the process died")], []
        if (seconds := time.monotonic() - started) > SLOW:
            print(f"{name} took {seconds:.0f} s", flush=True)
        endings.update({each.kind for each in verdicts} if verdicts[-1].is_right else [verdicts[-1].kind])
        instructions.update(used)
        if not verdicts[-1].is_right:
            print(verdicts[-1], flush=True)
        if verdicts[-1].kind in ("mismatch: the process died", "mismatch: DriverError"):  # which ends CUDA's context
            worker = worker.shutdown()
    if worker:
        worker.shutdown()
    cache.cleanup()
    print("The programs that had a launch of each kind:")
    for kind, count in (*endings.most_common(), *instructions.items()):
        print(f"{count:6} {kind}")
    print(f"They took {sum(os.times()[:4]):.0f} s of CPU.")
    return bool(endings.keys() - {AGREES, BOTH_RAISE})


if __name__ == "__main__":
    sys.exit(main())

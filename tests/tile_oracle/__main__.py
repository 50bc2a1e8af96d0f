"""The long run: prints each program that is refused or wrong, and then how the programs ended."""

import argparse
import gc
import os
import sys
import time
from collections import Counter
from contextlib import nullcontext

import standin
from plain_oracle.batch import little_optimisation

import kernelmacro as km
from kernelmacro.compiler import pipeline
from tile_oracle.generator import draw
from tile_oracle.idioms import BODIES, idiom
from tile_oracle.verdicts import AGREES, BOTH_RAISE, judge


def main():
    parser = argparse.ArgumentParser(prog="python -m tile_oracle", description=__doc__)
    parser.add_argument("only", nargs="*", help="seeds, or the names of idioms, or `idioms` for all of those")
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program; each later one adds 1")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--stand-in", metavar="90", help="run on `cuda`, with the stand-in posing as this architecture")
    parser.add_argument("--verify", action="store_true", help="verify the IR after every pass")
    options = parser.parse_args()
    gc.set_threshold(200_000)  # syntax trees are large, and the default collects them over and over
    pipeline.VERIFY_EVERY_PASS = options.verify
    if options.stand_in:
        os.environ["STANDIN_DEVICES"], options.backend = options.stand_in, "cuda"
        standin.activate("nvrtc")
    names = BODIES if options.only == ["idioms"] else options.only
    endings, products = Counter(), Counter()
    with km.backend(options.backend):
        for name in names or map(str, range(options.seed, options.seed + options.programs)):
            program = draw(int(name)) if name.isdecimal() else idiom(name)
            with little_optimisation() if options.backend == "cpu" and program.seed % 8 else nullcontext():
                verdicts = judge(program)
            endings.update({each.kind for each in verdicts} if verdicts[-1].is_right else [verdicts[-1].kind])
            if options.stand_in:
                products.update(name for name, count in standin.take_tile_counts().items() if count)
            if not verdicts[-1].is_right:
                print(verdicts[-1], flush=True)
    print("The programs that had a launch of each kind:")
    for kind, count in (*endings.most_common(), *products.items()):
        print(f"{count:6} {kind}")
    print(f"{time.process_time():.0f} s of CPU here, and {sum(os.times()[2:4]):.0f} s in other processes")
    return bool(endings.keys() - {AGREES, BOTH_RAISE})


if __name__ == "__main__":
    sys.exit(main())

"""The long run: prints each mismatch, and then how the runs ended, with the shortest example of each refusal."""

import argparse
import gc
import sys
from collections import defaultdict
from contextlib import nullcontext

from plain_oracle.batch import little_optimisation

import kernelmacro as km
from array_oracle.generator import draw
from array_oracle.verdicts import judge


def main():
    parser = argparse.ArgumentParser(prog="python -m array_oracle", description=__doc__)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch; each later one adds 1")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--batch", type=int, default=25, help="programs to a seed, and to a compilation")
    parser.add_argument("--thorough-every", type=int, default=8, help="one of so many batches is fully optimised")
    options = parser.parse_args()
    gc.set_threshold(200_000)  # syntax trees are large, and the default collects them over and over
    by_kind = defaultdict(dict)
    with km.backend(options.backend):
        for seed, done in enumerate(range(0, options.programs, options.batch), options.seed):
            is_quick = seed % options.thorough_every and options.backend == "cpu"
            with little_optimisation() if is_quick else nullcontext():
                verdicts = judge(*draw(min(options.batch, options.programs - done), seed))
            for verdict in verdicts:
                by_kind[verdict.kind].setdefault((seed, verdict.program), verdict)
            for verdict in {each.program: each for each in reversed(verdicts) if each.is_mismatch}.values():
                print(verdict, flush=True)
    print("\nThe programs that had a run of each kind:")
    for kind, found in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        example = min(found.values(), key=lambda verdict: len("".join(verdict.program.body)))
        print(f"{len(found):6} {example if kind.startswith(('refused', 'fault')) else kind}")
    return any(kind.startswith("mismatch") for kind in by_kind)


if __name__ == "__main__":
    sys.exit(main())

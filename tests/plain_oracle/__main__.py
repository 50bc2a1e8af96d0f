"""The long run: prints each mismatch, cut down, and then how the runs of each theme ended."""

import argparse
import gc
import sys
from collections import Counter
from contextlib import nullcontext

import kernelmacro as km
from plain_oracle.batch import little_optimisation
from plain_oracle.endless import watch
from plain_oracle.generator import THEMES, draw_programs
from plain_oracle.shrink import shrunk
from plain_oracle.verdicts import ENDLESS, judge


def main():
    parser = argparse.ArgumentParser(prog="python -m plain_oracle", description=__doc__)
    parser.add_argument("--programs", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0, help="of the first batch; each later one adds 1")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--batch", type=int, default=200, help="programs to a seed, and to a compilation")
    parser.add_argument("--theme", choices=THEMES, action="append", help="only these")
    parser.add_argument("--shown", type=int, default=10, help="mismatches to cut down and print")
    thorough = "the first of so many batches is fully optimised, and one of its endless runs is launched"
    parser.add_argument("--thorough-every", type=int, default=4, help=thorough)
    options = parser.parse_args()
    gc.set_threshold(200_000)  # syntax trees are large, and the default collects them over and over
    counts, wrong = Counter(), 0
    with km.backend(options.backend):
        for number, done in enumerate(range(0, options.programs, options.batch)):
            seed, count = options.seed + number, min(options.batch, options.programs - done)
            is_thorough = number % options.thorough_every == 0
            with nullcontext() if is_thorough or options.backend != "cpu" else little_optimisation():
                verdicts = judge(draw_programs(count, seed, options.theme or tuple(THEMES)))
            counts.update((verdict.program.theme, verdict.kind) for verdict in verdicts)
            if is_thorough:
                verdicts += [watch(each, options.backend) for each in [v for v in verdicts if v.kind == ENDLESS][:1]]
            for verdict in {each.program.body: each for each in verdicts if each.is_mismatch}.values():
                wrong += 1
                if wrong <= options.shown:
                    print(f"\nseed {seed}, {shrunk(verdict)}\n")
            print(f"seed {seed}: {done + count} programs, {wrong} with a mismatch", flush=True)
    for (theme, kind), count in sorted(counts.items(), key=lambda item: (item[0][0], -item[1])):
        print(f"{count:8} {theme}: {kind}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())

"""The long run: prints each finding, and then how many programs got each verdict."""

import argparse
import gc
import sys
from collections import Counter

from gradient_oracle.verdicts import draw, judge


def main():
    parser = argparse.ArgumentParser(prog="python -m gradient_oracle", description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="of single programs")
    parser.add_argument("--programs", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--compile", action="store_true", help="for the back end that KERNELMACRO_BACKEND names")
    options = parser.parse_args()
    gc.set_threshold(200_000)  # syntax trees are large, and the default collects them over and over
    counts, is_right = Counter(), True
    for seed in options.seeds or range(options.first, options.first + options.programs):
        verdict = judge(draw(seed), compiles=options.compile)
        counts[verdict.kind] += 1
        is_right &= verdict.is_right
        if options.seeds or (not verdict.is_right and counts[verdict.kind] <= 2):
            print(verdict, flush=True)
        elif not verdict.is_right:
            print(f"seed {seed}, {verdict.kind}", flush=True)
    for kind, count in counts.most_common():
        print(f"{count:6} {kind}")
    return not is_right


if __name__ == "__main__":
    sys.exit(main())

"""Print what share of the pods and of the work each scheduler places.

    python -m bench.mig [--seeds N] [--load SHARE]

It exits with 1 unless we place more of both than HAMi's defaults do, in every row.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product, repeat
from statistics import fmean

from bench.mig.streams import HAMI_BINPACK, HAMI_DEFAULT, MIXES, OURS, PROTOCOLS, Placed, Setting, compare
from bench.packing import header, row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--load", type=float, default=1.0)
    arguments = parser.parse_args()
    names, missed = (OURS, HAMI_DEFAULT, HAMI_BINPACK), False
    header("Protocol", "Mix", *(f"{name}: % of pods, of work" for name in names))
    with ProcessPoolExecutor() as pool:
        for protocol, mix in product(PROTOCOLS, MIXES):
            setting = Setting(protocol, mix, load=arguments.load)
            runs = list(pool.map(compare, repeat(setting), range(arguments.seeds)))
            means = {
                name: Placed(fmean(run[name].pods for run in runs), fmean(run[name].work for run in runs))
                for name in names
            }
            row(protocol, mix, *(f"{each.pods:.1f}, {each.work:.1f}" for each in means.values()))
            missed |= any(
                ours <= theirs for ours, theirs in zip(means[OURS], means[HAMI_DEFAULT], strict=True)
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

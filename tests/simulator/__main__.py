"""`bin/simulate`"""

import argparse
import sys
import time
from collections import Counter

from tests.simulator.scenario import Scenario

FAILURES_SHOWN = 10


def main():
    parser = argparse.ArgumentParser(
        "bin/simulate", description="Check the six promises under seeded faults."
    )
    parser.add_argument("--seeds", type=int, default=1000, metavar="N", help="how many to run (1000)")
    parser.add_argument("--first", type=int, default=0, metavar="K", help="the first of them (0)")
    parser.add_argument("--seed", type=int, metavar="K", help="replay this one, with a trace")
    options = parser.parse_args()
    if options.seed is not None:
        Scenario(options.seed, trace=True).run()
        return 0
    reached, failures, began = Counter(), 0, time.monotonic()
    for seed in range(options.first, options.first + options.seeds):
        try:
            reached.update(Scenario(seed).run().keys())
        except Exception as error:
            if (failures := failures + 1) <= FAILURES_SHOWN:
                print(f"bin/simulate --seed {seed}  # {type(error).__name__}: {error}", flush=True)
    print("Seeds that reached each fault and path:")
    for name, count in sorted(reached.items()):
        print(f"{count:8,}  {name}")
    cost = f"{time.monotonic() - began:.0f} s ({time.process_time():.0f} s of CPU)"
    print(f"{options.seeds - failures:,} of {options.seeds:,} seeds passed in {cost}")
    return int(failures > 0)


sys.exit(main())

"""The command line of a simulator: `FIRST COUNT [STEPS]`."""

import traceback
from collections import Counter

from tests.simulator.model import Breach


def run_seeds(simulate, arguments, progress_every=500):
    """Print each seed that fails, and go on. Returns the exit status."""
    first, count, *steps = map(int, arguments)
    total, failed = Counter(), 0
    for done, seed in enumerate(range(first, first + count), 1):
        try:
            total += simulate(seed, *steps)
        except Exception as error:  # noqa: BLE001
            failed += 1
            reason = error if isinstance(error, Breach) else traceback.format_exc()
            print(f"seed {seed}: {reason}", flush=True)
        if done % progress_every == 0 and done < count:
            print(f"{done} of {count} seeds are run, and {failed} failed.", flush=True)
    print(f"{failed} of {count} seeds failed.", dict(total))
    return int(bool(failed))

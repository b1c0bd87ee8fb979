"""Run more seeds than CI does: `python -m tests.simulator FIRST COUNT [STEPS]`."""

import sys

from tests.simulator.events import simulate
from tests.simulator.runner import run_seeds

sys.exit(run_seeds(simulate, sys.argv[1:]))

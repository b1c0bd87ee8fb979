"""`FUZZ_ROUNDS=20000 FUZZ_SEED=2 pytest tests/fuzz` is a long run on other inputs."""

import os
import random
import sys
import traceback

import pytest

from factmesh.errors import FactmeshError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "400"))
SEED = os.environ.get("FUZZ_SEED", "1")


@pytest.fixture
def fuzz(request):
    """`read` must take each sample, and take or refuse all that `damage` makes of them.

    `cost` divides the rounds. Input on which `read` hangs runs into the suite's time limit.
    """

    def run(read, samples, damage, cost=1):
        rng, faults, refused = random.Random(f"{SEED} {request.node.name}"), {}, 0
        for sample in samples:
            read(sample)
        for _ in range(ROUNDS // cost):
            given = damage(rng, rng.choice(samples))
            try:
                read(given)
            except FactmeshError:
                refused += 1
            except Exception as error:  # noqa: BLE001
                place = traceback.extract_tb(error.__traceback__)[-1]
                kind = f"{type(error).__name__} at {place.filename}:{place.lineno}"
                told = f"{kind}: {ascii(error)[:200]}\n  for {given!a}"
                faults[kind] = min(faults.get(kind, told), told, key=len)
        if faults:
            pytest.fail("\n".join(one[:800] for one in faults.values()), pytrace=False)
        assert refused

    return run


@pytest.fixture
def as_in_a_worker():
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(3000)
    yield
    sys.setrecursionlimit(before)

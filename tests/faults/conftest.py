import random

import pytest

from tests.faults.load import SEED

pytest.register_assert_rewrite("tests.faults.oracle")


@pytest.fixture
def chance(request):
    return random.Random(f"{SEED} {request.node.name}")

import pytest

from factmesh.errors import Refused
from factmesh.keys import Key, KeyHistory, public_key
from tests.interop import vectors
from tests.support import identity

KEYS = {number: Key(bytes([number]) * 32) for number in range(1, 10)}
SECOND = identity(1).succeed(KEYS[2], KEYS[3].public)
THIRD = SECOND.succeed(KEYS[3], KEYS[4].public, stolen=True)


def test_a_history_has_the_bytes_that_the_format_page_gives():
    assert THIRD.history.data == vectors.history((1, 2, 0), (2, 3, 0), (3, 4, 1))


def test_the_site_keeps_its_id_and_knows_which_key_was_stolen():
    history = KeyHistory.read(THIRD.history.data)
    assert (history.site, history.current) == (KEYS[1].did, KEYS[3].did)
    assert history.stolen == {KEYS[2].did}


def test_only_the_key_that_was_committed_to_can_succeed():
    with pytest.raises(Refused, match="Key 3 of the history is not the one committed to"):
        SECOND.succeed(KEYS[9], KEYS[4].public)


def test_a_key_cannot_come_back():
    with pytest.raises(Refused, match="twice"):
        identity(1).succeed(KEYS[2], KEYS[1].public).succeed(KEYS[1], KEYS[5].public)


def test_any_changed_byte_and_any_cut_within_a_record_is_refused():
    data = THIRD.history.data
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    cut = [data[:at] for at in range(len(data)) if at % 129 or not at]
    for changed in flipped + cut:
        with pytest.raises(Refused, match="history"):
            KeyHistory.read(changed)


@pytest.mark.parametrize("form", ["{}\n", "{}#key", " {}", "{}1"])
def test_a_key_has_one_name(form):
    assert public_key(KEYS[1].did) == KEYS[1].public
    with pytest.raises(Refused, match="not a site id"):
        public_key(form.format(KEYS[1].did))

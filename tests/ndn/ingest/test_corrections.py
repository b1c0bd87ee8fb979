"""Seeded sequences of places, whose labels must be those of a plain model of the rule."""

import random
import re
from contextlib import closing
from types import SimpleNamespace
from typing import NamedTuple

import pytest
import trio

from factmesh.config.limits import Limits
from factmesh.ndn.ingest import episode_store, row_sorter
from factmesh.ndn.ingest.attribute_mapping import AttributeMapping
from factmesh.ndn.ingest.episode_store import Episode
from factmesh.ndn.ingest.episodes import EpisodeIndex
from factmesh.ndn.ingest.old_stays import complete_old_stays
from factmesh.ndn.ingest.received_stays import ReceivedStays
from factmesh.ndn.ingest.row_sorter import PayloadInProgress, RowSorter
from factmesh.ndn.ingest.sensor_csv import OPEN_END, SensorTable
from factmesh.ndn.producer.state import LOOKUP_FORMAT, STATE_FORMAT, StateFile
from tests.ndn.study import NOON, rows, stamp

SECONDS = range(NOON, NOON + 9)


class Stay(NamedTuple):
    user: str
    start: int
    end: int | None
    place: str


class Model:
    """The stays that are not replaced, each with the number of its payload."""

    def __init__(self):
        self.stays, self.payloads, self.listed = {}, 0, {}

    def counts_in(self, stay, payload):
        listed = self.listed[payload]
        return self.stays[stay] == payload or stay in listed or stay._replace(end=None) in listed

    def send(self, stays, listed=()):
        """Add a payload's new stays, which correct none that it has `listed`."""
        self.payloads += 1
        self.listed[self.payloads] = listed
        for new in sorted(stays, key=lambda stay: stay.end is None):
            rivals = [old for old in self.stays if old[:2] == new[:2]]
            if new.end or not any(old.end and old.place == new.place for old in rivals):
                for old in rivals:
                    is_ended = not old.end and old.place == new.place
                    if is_ended or not self.counts_in(old, self.payloads):
                        del self.stays[old]
                self.stays[new] = self.payloads

    def places(self, user, second):
        own = [stay for stay in self.stays if stay.user == user and stay.start <= second]
        last = max((stay.start for stay in own), default=0)
        covering = [one for one in own if (second < one.end if one.end else one.start == last)]
        latest = max(map(self.stays.get, covering), default=0)
        return {stay.place for stay in covering if self.counts_in(stay, latest)}


def random_stays(chance, users):
    starts = chance.choices(SECONDS[:-2], k=chance.choice((1, 1, 2, 4)))
    ends = [chance.choice((None, *range(start, SECONDS.stop))) for start in starts]
    return [
        Stay(chance.choice(users), start, end, chance.choice("abc"))
        for start, end in zip(starts, ends, strict=True)
    ]


def lines(stays, has_user=True):
    return [f"{s.start},{s.end or ''},{s.place}" + f",{s.user}" * has_user for s in stays]


def add(index, source, stays, upload, has_user=True, before=0):
    text = "\n".join(["start,end,place" + ",user" * has_user, *lines(stays, has_user)])
    table = SensorTable(text, Limits())
    episodes = [one for row in table for one in index.episodes(source, table, row)]
    first = [one for one in episodes[:2] if not one.is_open]  # As with a long payload.
    for step in (first, [one for n, one in enumerate(episodes) if n >= 2 or one.is_open]):
        index.add(step, upload, lambda _: before * 1_000_000)


def places(index, user):
    found = index.labels(("s", user, "gps"), [(second * 1_000_000, "") for second in SECONDS])
    return [{label.value for label in labels} for labels in found]


@pytest.mark.parametrize("users", [("p7",), ("p7", "p8")])
def test_any_sequence_of_payloads_gives_the_labels_of_the_model(users):
    source = ("s", "semantic_location") if users[1:] else ("s", "p7", "semantic_location")
    for seed in range(150):
        chance, model, sent = random.Random(seed), Model(), []
        with closing(StateFile(":memory:")) as store:
            index = EpisodeIndex(store, AttributeMapping(), 0)
            stored = {user: places(index, user) for user in users}
            for number in range(8):
                is_resent = sent and chance.random() < 0.2  # As under a new id.
                sent.append(
                    stays := chance.choice(sent) if is_resent else random_stays(chance, users)
                )
                add(index, source, stays, bytes([number]), len(users) > 1 or chance.random() < 0.5)
                model.send(stays)
                for user, labels in stored.items():
                    since, until = index.stale(("s", user, "gps")) or (0, 0)
                    for n, found in enumerate(places(index, user)):
                        if since <= SECONDS[n] * 1_000_000 < until:
                            labels[n] = found
                    expected = [model.places(user, second) for second in SECONDS]
                    assert labels == places(index, user) == expected, (seed, sent)
                index.clear_stale()


@pytest.mark.parametrize("users", [("p7",), ("p7", "p8")])
def test_a_cutoff_keeps_no_earlier_place_and_changes_no_later_label(users):
    source = ("s", "semantic_location") if users[1:] else ("s", "p7", "semantic_location")
    for seed in range(400):
        chance, model, cutoff, doubts = random.Random(seed), Model(), 0, set()
        with closing(StateFile(":memory:")) as store:
            index, sent = EpisodeIndex(store, AttributeMapping(), 0), []
            for number in range(8):
                if chance.random() < 0.3:
                    cutoff = max(cutoff, chance.choice(SECONDS[:-2]))
                    index.remove(lambda *_: True, cutoff * 1_000_000)
                sent += (stays := random_stays(chance, users))
                add(index, source, stays, bytes([number]), before=cutoff)
                model.send(stays)
                # An open stay may be a removed one with the same start, or may correct it.
                early = {stay[:2] for stay in sent if stay.end and stay.start <= cutoff}
                doubts |= {stay.user for stay in stays if not stay.end and stay[:2] in early}
                query = "SELECT count(*), max(value) FROM episodes WHERE until <= ?"
                ((kept, place),) = store.db.execute(query, [cutoff * 1_000_000])
                assert (kept <= len(users), place or "") == (True, ""), seed
                for user in users:
                    for second, found in zip(SECONDS, places(index, user), strict=True):
                        is_unknown = user in doubts and "unknown" in found
                        if second >= cutoff and not is_unknown:
                            assert found == model.places(user, second), (seed, cutoff, sent)
            index.remove(lambda *_: True, OPEN_END)
            assert not store.scalar("SELECT count(*) FROM episodes")


@pytest.mark.parametrize(
    ("name", "earlier", "later", "count"),
    [
        ("ended", [(0, None, "a")], [(2, 3, "hospice")], 0),
        ("replaced", [(0, 9, "a")], [(0, 3, "hospice")], 0),
        ("late", [(2, 3, "b")], [(0, None, "a")], 0),
        ("open", [(0, 1, "b")], [(1, None, "hospice"), (2, None, "a")], 4),
        ("resent", [(0, 9, "a")], [(0, 3, "hospice"), (0, 9, "a")], 4),
    ],
)
def test_a_stay_before_a_cutoff_corrects_the_others(study, name, earlier, later, count):
    def send(stays):
        made = [Stay("", NOON + start, end and NOON + end, place) for start, end, place in stays]
        return study.ingest(f"{name}/p7/semantic_location", lines(made, False), "start,end,place")

    study.ingest(f"{name}/p7/pulse", pulses := rows(len(SECONDS)))
    grant = study.grant(f"/{name}", [f"/{name}/p7/pulse", "/ATTRIBUTE/location/a"])
    send(earlier)
    study.client.ndn_purge(f"{name}/p7", before=f"{stamp(NOON + 5)}Z")
    assert "covers it" in send(later).problems[0].error
    study.drain()
    assert sorted(study.read(grant)) == pulses[5 : 5 + count]
    files = [path for path in study.site.home.path.rglob("*.sqlite*") if path.is_file()]
    assert files
    assert not any(b"hospice" in path.read_bytes() for path in files)


def test_a_reader_gets_the_rows_of_the_model_and_resent_stays_change_nothing(study):
    chance, model, seen = random.Random(3), Model(), []
    study.ingest("fixes/p7/pulse", pulses := rows(len(SECONDS)))
    grant = study.grant("/fixes", ["/fixes/p7/pulse", "/ATTRIBUTE/location/a"])
    first = [(0, 8, "a"), (2, 4, "b"), (4, 6, "b"), (0, 1, "a"), (0, 8, "a")]
    payloads = [[Stay("p7", NOON + start, NOON + end, place)] for start, end, place in first]
    for _ in range(5):
        payloads.append(random_stays(chance, ["p7"]) + chance.choice(payloads)[:1])
    for stays in payloads:
        study.ingest("fixes/semantic_location", lines(stays), "start,end,place,user")
        model.send([stay for stay in stays if stay not in seen], stays)
        seen += stays
        study.drain()
        allowed = [
            pulses[n] for n, second in enumerate(SECONDS) if "a" in model.places("p7", second)
        ]
        assert sorted(study.read(grant)) == allowed


def respelled(chance, stays):
    """Return the lines and the header of one of the ways to write the stays of p7."""
    time = chance.choice((str, stamp, lambda second: stamp(second).replace(" ", "T") + "Z"))
    user, case = chance.choice(("", ",p7", ",P7")), chance.choice((str.lower, str.upper))
    written = [f"{time(s.start)},{time(s.end) if s.end else ''},{case(s.place)}" for s in stays]
    return [line + user for line in written], "start,end,place" + ",user" * bool(user)


class Sorting:
    """The product's sorting of stays, with nothing published."""

    def __init__(self, store, participant=0, below=()):
        self.source = ("s", "p7", *below, "semantic_location")
        keychain = SimpleNamespace(derive=lambda _, data: data)
        self.index = EpisodeIndex(store, AttributeMapping(), participant)
        self.received = ReceivedStays(SimpleNamespace(state=store, keychain=keychain))
        ledger = SimpleNamespace(copies=lambda *_: {}, moments=lambda *_: {})
        self.sorter = RowSorter(self.index, ledger, self.received)
        self.cutoff, self.count = 0, 0

    def send(self, written, header):
        self.count += 1
        stream = SimpleNamespace(id=1, folded=self.source)
        upload = PayloadInProgress(stream, "", bytes([self.count]), 0, lambda _: self.cutoff, set())
        table = SensorTable("\n".join([header, *written]), Limits())
        trio.run(complete_old_stays, self.index, None, self.received, [])
        return trio.run(self.sorter.store_stays, upload, table)

    def purge(self, second):
        self.cutoff = max(self.cutoff, second * 1_000_000)
        for part in (self.index, self.received):
            part.remove(lambda *_: True, self.cutoff)


@pytest.mark.parametrize("purges", [False, True])
def test_cumulative_and_old_exports_in_any_spelling_give_the_labels_of_the_model(
    monkeypatch, purges
):
    monkeypatch.setattr(row_sorter, "_STEP_ROWS", 2)
    for seed in range(250):
        chance, model, sent, seen = random.Random(seed), Model(), [[]], set()
        with closing(StateFile(":memory:", STATE_FORMAT)) as store:
            sorting = Sorting(store)
            for _ in range(8):
                if purges and chance.random() < 0.3:
                    sorting.purge(chance.choice(SECONDS[:-2]))
                stays = [one for one in chance.choice(sent) if chance.random() < 0.8]
                if not stays or chance.random() < 0.7:
                    stays += random_stays(chance, ["p7"])
                if purges:  # An open stay may then be in doubt.
                    stays = [one._replace(end=one.end or SECONDS.stop) for one in stays]
                chance.shuffle(stays)
                sent.append(stays)
                sorting.send(*respelled(chance, stays))
                removed = {one[:3] for one in seen if purges and one.end * 1e6 <= sorting.cutoff}
                model.send([s for s in stays if s not in seen and s[:3] not in removed], stays)
                seen.update(stays)
                for second, found in zip(SECONDS, places(sorting.index, "p7"), strict=True):
                    if second * 1_000_000 >= sorting.cutoff:
                        assert found == model.places("p7", second), (seed, second, sent)
            sorting.purge(OPEN_END // 1_000_000)
            assert not store.scalar("SELECT count(*) FROM received_stays")


@pytest.mark.parametrize(
    ("name", "payloads", "readable"),
    [
        ("user", ["0,4,home", "0,4,clinic", "0,4,home,p7"], []),
        ("longer", ["0,5,campus 2,4,clinic", "0,6,campus 2,4,clinic"], [0, 1, 4, 5]),
        ("part", ["0,5,campus 2,4,clinic", "0,5,campus,p7 8,9,home,p7"], [0, 1, 4, 8]),
        ("purged", ["0,9,campus", "1,2,home", "1,9,clinic", "purge", "1,2,home,p7"], []),
    ],
)
def test_a_resent_stay_opens_no_rows_of_a_denied_place(study, name, payloads, readable):
    study.ingest(f"{name}/p7/pulse", pulses := rows(len(SECONDS)))
    for text in payloads:
        if text == "purge":
            study.client.ndn_purge(f"{name}/p7", before=f"{stamp(NOON + 3)}Z")
            continue
        stays = [
            re.sub(r"\b[0-9]\b", lambda n: str(SECONDS[0] + int(n[0])), s) for s in text.split()
        ]
        header = "start,end,place" + ",user" * ("p7" in text)
        study.ingest(f"{name}/p7/semantic_location", stays, header)
    study.drain()
    grant = study.grant(f"/{name}", [f"/{name}/p7/pulse"], ["/ATTRIBUTE/location/clinic"])
    assert sorted(study.read(grant)) == [pulses[n] for n in readable]


@pytest.mark.parametrize("is_named_first", [False, True])
@pytest.mark.parametrize(("participant", "below", "user"), [(2, (), "ann"), (0, ("gps",), "p7")])
def test_a_corrected_stay_is_known_with_and_without_its_user(
    participant, below, user, is_named_first
):
    def send(place, has_user):
        written = lines([Stay(user, NOON, NOON + 4, place)], has_user)
        return sorting.send(written, "start,end,place" + ",user" * has_user)

    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        sorting = Sorting(store, participant, below)
        send("home", is_named_first)
        send("clinic", is_named_first)
        assert send("home", not is_named_first) == {1}
        assert send("clinic", not is_named_first) == set()
        for stream in (("s", "p7", "gps", "speed"), ("s", "p7", "pulse")):
            (labels,) = sorting.index.labels(stream, [(NOON * 1_000_000, "")])
            assert {label.value for label in labels} == {"clinic"}


def store_first_format_stays(store, reach):
    query = """INSERT INTO episodes (reach, until, since, kind, value, user, owner)
        VALUES (?, ?, ?, 'location', ?, '', '[]')"""
    for place, start, end in (("campus", 0, 3), ("clinic", 1, 2)):
        window = ((NOON + end) * 1_000_000, (NOON + start) * 1_000_000)
        store.db.execute(query, (reach, *window, place))


def test_a_stay_of_the_first_format_is_known_in_any_spelling_even_once_it_is_replaced():
    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        store_first_format_stays(store, '["s","p7"]')
        sorting, chance = Sorting(store), random.Random(1)
        campus = [Stay("p7", NOON, NOON + 3, "campus")]
        assert sorting.send(*respelled(chance, campus)) == set()
        assert places(sorting.index, "p7")[1] == {"campus", "clinic"}
        sorting.send(*respelled(chance, [Stay("p7", NOON, NOON + 3, "clinic")]))
        assert sorting.send(*respelled(chance, campus)) == {1}
        assert places(sorting.index, "p7")[:3] == [{"clinic"}] * 3


@pytest.mark.parametrize(("end", "place"), [(4, "clinic"), (2, "home")])
def test_a_stay_that_gains_its_user_undoes_no_correction(end, place):
    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        sorting, home = Sorting(store, below=("gps",)), [Stay("p7", NOON, NOON + 4, "home")]
        sorting.send(lines(home, False), "start,end,place")
        sorting.send(lines([Stay("p7", NOON, NOON + end, place)]), "start,end,place,user")
        assert sorting.send(lines(home), "start,end,place,user") == {1}
        assert places(sorting.index, "p7")[:4] == [{place}] * end + [set()] * (4 - end)


@pytest.mark.parametrize("is_named_first", [False, True])
@pytest.mark.parametrize(("participant", "user"), [(2, "ann"), (0, "p7")])
@pytest.mark.parametrize(
    ("end", "start", "expected"),
    [(NOON + 4, 0, "cc--"), (NOON + 4, 1, "hchh"), (None, 1, "hc--")],
)
def test_a_stay_is_corrected_with_and_without_its_user(
    participant, user, is_named_first, end, start, expected
):
    stays = [Stay(user, NOON, end, "h"), Stay(user, NOON + start, NOON + 2, "c")]
    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        sorting = Sorting(store, participant, ("gps",))
        for stay, has_user in zip(stays, (is_named_first, not is_named_first), strict=True):
            sorting.send(lines([stay], has_user), "start,end,place" + ",user" * has_user)
        for stream in (("s", "p7", "gps", "speed"), ("s", "p7", "pulse")):
            found = sorting.index.labels(stream, [(n * 1_000_000, "") for n in SECONDS[:4]])
            assert "".join("".join(one.value for one in row) or "-" for row in found) == expected


def test_stays_that_gain_their_user_keep_their_order_among_another_streams():
    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        sorting = Sorting(store)
        for below, stay in [
            ((), Stay("p7", NOON, NOON + 3, "a")),
            ((), Stay("p7", NOON + 1, NOON + 3, "b")),
            (("gps",), Stay("", NOON + 2, NOON + 5, "c")),
            ((), Stay("p7", NOON + 4, NOON + 5, "d")),
            (("gps",), Stay("p7", NOON + 5, NOON + 6, "e")),
        ]:
            sorting.source, has_user = ("s", "p7", *below, "semantic_location"), bool(stay.user)
            sorting.send(lines([stay], has_user), "start,end,place" + ",user" * has_user)
        assert places(sorting.index, "p7")[:6] == list(map(set, "abccde"))


def test_a_correction_without_its_user_closes_the_rows_of_the_old_place(study):
    for stream in ("gps/speed", "pulse"):
        study.ingest(f"forms/p7/{stream}", rows(2))
    for place, has_user in (("home", True), ("clinic", False)):
        written = lines([Stay("p7", NOON, NOON + 1, place)], has_user)
        study.ingest(
            "forms/p7/gps/semantic_location", written, "start,end,place" + ",user" * has_user
        )
    study.drain()
    streams = ["/forms/p7/gps/speed", "/forms/p7/pulse"]
    for place, expected in (("home", []), ("clinic", rows(1) * 2)):
        grant = study.grant(f"/forms/{place}", [*streams, f"/ATTRIBUTE/location/{place}"])
        assert study.read(grant) == expected


@pytest.mark.parametrize("end", [NOON + 4, None])
def test_stays_that_came_together_may_gain_their_user_one_by_one(end):
    stays = [Stay("p7", NOON, end, "campus"), Stay("p7", NOON + 2, end, "clinic")]
    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        sorting = Sorting(store, below=("gps",))
        sorting.send(lines(stays, False), "start,end,place")
        for line in lines(stays):
            assert sorting.send([line], "start,end,place,user") == set()
        both = {"campus", "clinic"} if end else {"clinic"}
        assert places(sorting.index, "p7")[1:3] == [{"campus"}, both]


def test_a_stay_that_the_first_release_stored_without_its_subject_is_known():
    def send(user, end, place):
        written = lines([Stay(user, NOON, NOON + end, place)])
        return sorting.send(written, "start,end,place,subject")

    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        store_first_format_stays(store, '["s"]')
        sorting = Sorting(store)
        sorting.source = ("s", "semantic_location")
        assert send("p7", 3, "campus") == set()
        assert places(sorting.index, "p7")[1] == {"campus", "clinic"}
        assert send("p7", 3, "clinic") == set()
        assert send("p7", 3, "campus") == {1}
        assert places(sorting.index, "p7")[:3] == [{"clinic"}] * 3


def test_a_stay_of_a_shared_stream_labels_its_users_rows_once_it_names_the_user():
    with closing(StateFile(":memory:", STATE_FORMAT)) as store:
        sorting, home = Sorting(store), [Stay("p7", NOON, NOON + 4, "home")]
        sorting.source = ("s", "semantic_location")
        sorting.send(lines(home, False), "start,end,place")
        sorting.send(lines(home), "start,end,place,user")
        (labels,) = sorting.index.labels(("s", "pulse"), [(NOON * 1_000_000, "p7")])
        assert {label.value for label in labels} == {"home"}


@pytest.mark.parametrize("user_count", [1, 20])
def test_the_work_on_stays_grows_with_their_number(monkeypatch, user_count):
    def work(count):
        def stays(stream, starts):
            source = f'["s","{stream}"]'
            return [
                Episode('["s"]', n * 100 + 90, n * 100, "location", "a", user, "[]", source, False)
                for user in (f"u{n}" for n in range(user_count))
                for n in starts
            ]

        def counted(*pair):
            steps.append(1)
            return overrides(*pair)

        steps, first = [], stays("a", range(count, 0, -1))
        monkeypatch.setattr(episode_store, "_overrides", counted)
        with closing(StateFile(":memory:")) as store:
            store.db.set_progress_handler(lambda: steps.append(1), 100)
            index = EpisodeIndex(store, AttributeMapping(), 0)
            index.add(first, b"1", listed={None})
            assert all(map(index.holds, first))
            index.add(stays("b", range(count + 1, count * 2)), b"2")
            index.remove(lambda source, _: source[-1] == "b", OPEN_END)
        return len(steps)

    overrides = episode_store._overrides
    assert work(2000 // user_count) < 5 * work(500 // user_count)


def test_places_of_the_first_format_keep_their_labels_and_can_be_corrected(tmp_path):
    with closing(StateFile(path := tmp_path / "places.sqlite", LOOKUP_FORMAT.up_to(2))) as old:
        query = "INSERT INTO episodes (reach, until, since, kind, value, user, owner) VALUES "
        for place, start, end in (("a", 0, 4), ("b", 3, 5)):
            window = ((NOON + end) * 1_000_000, (NOON + start) * 1_000_000)
            old.db.execute(
                f"{query} (?, ?, ?, 'location', ?, 'p7', '[]')", ('["s"]', *window, place)
            )
    with closing(StateFile(path)) as store:
        index = EpisodeIndex(store, AttributeMapping(), 0)
        add(index, ("s", "semantic_location"), [Stay("p7", NOON + 1, NOON + 2, "c")], b"1")
        assert places(index, "p7")[:6] == [{"a"}, {"c"}, {"a"}, {"a", "b"}, {"b"}, set()]

"""Where the markers are at the real sites, and how that differs from the model."""

import json
import re
from collections import Counter
from functools import partial

import httpx

from factmesh.ndn.reader import Reader
from factmesh.store.packing import unpack
from tests.seams.model import RELEASED_SITE, Bounds
from tests.seams.sites import DOMAINS, open_log
from tests.support import files_in

_MARKER = re.compile(rb"mk[0-9]{3}x[0-9a-f]{8}")
_VALUES = 'SELECT ?p ?v { ?s ?p ?v FILTER (isLiteral(?v) && STRSTARTS(STR(?v), "mk")) }'


def markers(data):
    return [one.decode() for one in _MARKER.findall(data.encode() if type(data) is str else data)]


class Caller:
    """A client of one site, with the owner's token or a limited one."""

    def __init__(self, sites, name, token=None):
        self.daemon, self.token = sites[name], token
        self.names = {site: name for name, site in sites.ids.items()}

    def get(self, path, *, absent=(), **parameters):
        """The reply's body, which is empty for a status in `absent`."""
        reply = self.daemon.request("GET", path, token=self.token, params=parameters)
        assert reply.is_success or reply.status_code in absent, (path, reply.text)
        return reply.content if reply.is_success else b""

    def query(self):
        rows = self.daemon.select(_VALUES, self.token)
        return [f"{re.split('[#/]', name)[-1]} {value}" for name, value in rows]

    def series(self):
        found = [self.get(f"/v1/series/{domain}", absent=[403]) for domain in DOMAINS]
        series = [one for body in found for one in json.loads(body or "[]")]
        return [m for one in series for m in markers(str(one["tags"])) * len(one["points"])]

    def _datasets(self):
        listed = json.loads(self.get("/v1/datasets"))
        return [(f"/v1/datasets/{one['name']}", one["source"]) for one in listed]

    def tables(self):
        return markers(b"".join(self.get(path, source=source) for path, source in self._datasets()))

    def _events(self, stream):
        for domain in DOMAINS:
            body = self.get(f"/v1/streams/{domain}/{stream}", absent=[403], follow=False)
            yield from map(json.loads, re.findall(rb"^data: ?(.*)", body, re.MULTILINE))

    def streams(self):
        current = [one for one in self._events("knowledge") if not one.get("withdrawn")]
        return [f"{self.names[one['source']]} {m}" for one in current for m in {*markers(str(one))}]

    def history(self):
        """Whatever also shows withdrawn content."""
        found = [str([*self._events("knowledge"), *self._events("response")]).encode()]
        for path, source in self._datasets():
            versions = json.loads(self.get(f"{path}/versions", source=source))
            for version in versions[1:3]:
                found.append(self.get(path, source=source, version=version["cid"], absent=[404]))
            found.append(self.get(f"{path}/diff", source=source, absent=[404]))
        return set(markers(b"".join(found)))

    def by_cid(self, items):
        paths = [f"/v1/assertions/{one.cid}" for one in items]
        paths += [f"/v1/objects/{one.file_cid}" for one in items if one.file]
        return set(markers(b"".join(self.get(path, absent=[404, 410]) for path in paths)))

    def export(self):
        return set(markers(self.get("/v1/export")))


def in_public(daemon, items):
    """What a stranger gets from the gateway, by the site's own list and by every known CID."""
    url = daemon.request("GET", "/healthz").url.copy_with(path="/")
    with httpx.Client(base_url=url, timeout=120, trust_env=False, verify=False) as http:
        cids = {*re.findall(r"baf[a-z2-7]{56}", http.get("/fact.claims").text)}
        cids |= {cid for one in items for cid in (one.cid, one.file_cid) if cid}
        return {marker for cid in cids for marker in markers(http.get(f"/ipfs/{cid}").content)}


def in_feeds(sites):
    with Reader(sites.ndn_grant, sites.reader_home, patience=120) as reader:
        rows = list(reader.rows(once=True))
    return [
        f"{one.stream.split('/')[-1][0].upper()} {m}" for one in rows for m in {*markers(one.row)}
    ]


def in_files(daemon):
    """The files of each marker. The log's rows are also read whole, as they may span pages."""
    found = {}
    with open_log(daemon) as db:
        tables = [
            name
            for (name,) in db.execute(
                "SELECT name FROM sqlite_schema WHERE rootpage AND type = 'table'"
            )
        ]
        cells = [
            cell for name in tables for row in db.execute(f"SELECT * FROM {name}") for cell in row
        ]
    rows = b"".join(unpack(cell, "did:key:") for cell in cells if type(cell) is bytes)
    for name, data in [*files_in(daemon.home), ("the log's rows", rows)]:
        for marker in set(markers(data)):
            found.setdefault(marker, []).append(name)
    return found


def compare(where, expected, found):
    """A line for each thing that is found too often or too rarely."""
    counts, (least, most) = Counter(list(found)), expected
    return [
        f"{where}: {thing} is found {counts[thing]} times, not {least[thing]}"
        + (f" to {most[thing]}" if most[thing] > least[thing] else "")
        + (f", in {found[thing]}" if isinstance(found, dict) and thing in found else "")
        for thing in sorted((counts - most) | (least - counts))
    ]


def query_differences(sites, site):
    expected, found = site.in_query(), Caller(sites, site.name).query()
    if site.name == RELEASED_SITE:  # It counts a republished copy beside its original.
        expected, found = Bounds.between(expected.least, ()), set(found)
    return compare(f"{site.name}, query", expected, found)


def file_differences(sites, site):
    return compare(f"{site.name}, files", site.in_files(), in_files(sites[site.name]))


def feed_differences(sites, site):
    return compare(f"{site.name}, NDN reader", site.in_feeds(), in_feeds(sites))


def _differences(where, expected, look):
    return compare(where, expected, look())


def comparisons(sites, site, named):
    """A function for each way of reading a site. `named` are the items whose CIDs are known."""
    yield partial(file_differences, sites, site)
    if site.name == RELEASED_SITE:
        yield partial(query_differences, sites, site)
        return
    for token, places in ((None, None), sites.tokens[site.name]):
        caller, who = Caller(sites, site.name, token), site.name + (f" {places}" if token else "")
        for way, expected, look in (
            ("query", site.in_query(places), caller.query),
            ("series", site.in_series(places), caller.series),
            ("tables", site.in_tables(places), caller.tables),
            ("streams", site.in_streams(places), caller.streams),
            ("history", site.in_history(places), caller.history),
            ("by CID", site.by_cid(places), partial(caller.by_cid, named)),
        ):
            yield partial(_differences, f"{who}, {way}", expected, look)
    for way, expected, look in (
        ("export", site.in_history(files=True), Caller(sites, site.name).export),
        ("gateway", site.in_public(), partial(in_public, sites[site.name], named)),
    ):
        yield partial(_differences, f"{site.name}, {way}", expected, look)
    if site.feed:
        yield partial(feed_differences, sites, site)

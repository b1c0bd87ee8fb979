"""What each site holds, shows and sends, according to the docs. It imports nothing of the product.

The model describes sites at rest. Every notice has then reached every holder, so whether an
assertion is withdrawn or purged is the same everywhere. Sites differ in what they hold.
"""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

RELEASED_SITE = "O"
VIEWS = "views"
VIEWED = "north"
"""The domain of A's table that views are made of."""


@dataclass(eq=False)
class Item:
    """An assertion. `values` has a marker for each of its properties."""

    source: str
    domain: str
    kind: str
    values: tuple[tuple[str, str], ...] = ()
    inputs: tuple["Item", ...] = ()
    file: str | None = None
    """The marker in its attachment."""
    day: int | None = None
    """The window of a measurement or a result."""
    key: str | None = None
    """A row's key, a crawled page's path, or a sensor row's participant."""
    in_view: bool = False
    """Whether a record meets the views' condition."""
    cid: str | None = None
    file_cid: str | None = None
    retracted: bool = False
    purged: bool = False
    unsure: bool = False
    """Whether it is a withdrawn assertion that a restore may have lost."""

    @property
    def place(self):
        return self.source, self.domain

    @property
    def original(self):
        return self.inputs[0] if self.kind == "copy" else self

    @property
    def markers(self):
        return {marker for _, marker in self.values}

    @property
    def is_private(self):
        """Whether it has the property that criteria deny."""
        return "email" in dict(self.values)

    @property
    def is_purged(self):
        return self.purged or any(one.is_purged for one in self.inputs)

    @property
    def is_withdrawn(self):
        inputs = () if self.kind == "row" else self.inputs  # A view's row outlasts its record.
        return self.retracted or self.is_purged or any(one.is_withdrawn for one in inputs)

    @property
    def is_unsure(self):
        return self.is_withdrawn and (self.unsure or any(one.is_unsure for one in self.inputs))


@dataclass(eq=False)
class Contract:
    """A contract, or with no subscriber a public domain or an NDN feed."""

    publisher: str
    subscriber: str | None
    places: list[tuple[str, str]]
    forwarding: bool = False
    public: bool = False
    history: bool = False
    share_derived: bool = False
    denies: bool = False
    narrowed: bool = False
    """Whether the acceptance has the deny."""
    is_open: bool = False
    ended: bool = False
    id: str | None = None


@dataclass
class Store:
    """The part of a site that a restore takes back in time."""

    held: dict[Item, tuple[Contract, ...]] = field(default_factory=dict)
    """Each assertion that the site has stored, with the contracts that brought it."""
    erased: set[Item] = field(default_factory=set)
    aged: set[Item] = field(default_factory=set)
    current: set[Item] = field(default_factory=set)
    """What was current when the site last came to rest."""
    fed: dict[Item, bool] = field(default_factory=dict)
    """Whether an assertion was fit for an NDN feed when it arrived."""
    feedable: set[Item] = field(default_factory=set)
    sensor_rows: dict[str, str] = field(default_factory=dict)
    """The participant of each marker."""

    def copy(self):
        return Store(**{name: value.copy() for name, value in vars(self).items()})


class Bounds(NamedTuple):
    """How often each thing must at least, and may at most, be found."""

    least: Counter
    most: Counter

    @classmethod
    def exactly(cls, things):
        return cls(counts := Counter(things), counts)

    @classmethod
    def between(cls, required, allowed):
        return cls(Counter(set(required)), Counter({*required, *allowed}))


def markers_of(items, *, files=False):
    found = {marker for one in items for marker in one.markers}
    return found | {one.file for one in items if files and one.file}


@dataclass
class ModelSite:
    name: str
    prompt: bool = True
    """Whether it erases at once what a source has purged, or only on approval."""
    rules: list = field(default_factory=list)
    windows: list = field(default_factory=list)
    has_view: bool = False
    feed: Contract | None = None
    opened: dict = field(default_factory=dict)
    """For each public domain, what was already withdrawn when it was opened."""
    due: set = field(default_factory=set)
    """The windows that are computed again although no input has come."""
    store: Store = field(default_factory=Store)
    backup: Store = field(default_factory=Store)

    def add(self, item):
        self.store.held[item] = ()
        return item

    def own(self, *kinds):
        return [one for one in self.store.held if one.source == self.name and one.kind in kinds]

    def stores(self, item):
        return item in self.store.held and item not in self.store.erased

    def shows(self, item):
        return self.stores(item) and not item.is_purged

    def visible(self, places=None):
        shown = filter(self.shows, self.store.held)
        return [one for one in shown if places is None or one.place in places]

    def current(self, places=None):
        return [one for one in self.visible(places) if not one.is_withdrawn]

    # Sending

    def may_forward(self, item, *, public=False):
        return any(
            one.forwarding
            and not one.ended
            and (one.public or not public)
            and (one.history or not item.is_withdrawn)
            for one in self.store.held.get(item, ())
        )

    def may_send(self, item, terms):
        if not self.shows(item) or item.place not in terms.places:
            return False
        if item.is_withdrawn and not terms.history and self.name != RELEASED_SITE:
            return False  # Version 0.1 sends withdrawn assertions under every contract.
        if item.is_private and (terms.denies or terms.narrowed):
            return False
        if item.source != self.name:
            return self.may_forward(item, public=terms.is_open)
        return all(self._input_permits(one, item, terms) for one in item.inputs)

    def _input_permits(self, one, item, terms):
        if one.source != self.name:
            return self.may_forward(one, public=terms.public)
        if item.kind == "row":
            return True
        is_denied = one.is_private and terms.denies and not terms.share_derived
        return one in self.store.held and not is_denied

    # What a site does by itself

    def derive(self):
        self._erase()
        self._run_rules()
        self._close_windows()
        if self.has_view:
            self._update_view()
        self.store.current = set(self.current())
        if self.feed:
            for item in self.store.held:
                if is_fit := self.may_send(item, self.feed):
                    self.store.feedable.add(item)
                self.store.fed.setdefault(item, is_fit)

    def _erase(self):
        for item in [one for one in self.store.held if one.is_purged]:
            waits = any(one.is_purged and self.stores(one) for one in item.inputs)
            if self.prompt or (item.source == self.name and not waits):
                self.store.erased.add(item)

    def _run_rules(self):
        done = {one.inputs[0] for one in self.own("inference")}
        for item in self.current(self.rules):
            if item.kind in ("message", "record") and item not in done:
                values = ((f"seenAt{self.name}", dict(item.values)["value"]),)
                self.add(Item(self.name, item.domain, "inference", values, (item,)))

    def _close_windows(self):
        windows = {}
        for item in self.current(self.windows):
            if item.kind == "message" and item.day is not None:
                windows.setdefault((item.domain, item.day), []).append(item)
        aged = [one for one in self.store.aged if not one.is_withdrawn]
        final = {(one.domain, one.day) for one in aged if one.place in self.windows}
        results = {(one.domain, one.day): one for one in self.own("result") if not one.is_withdrawn}
        for window in (self.due & results.keys()) - final:
            if set(results[window].inputs) != set(windows.get(window, ())):
                results.pop(window).retracted = True
        self.due = set()
        for window, inputs in windows.items():
            old = results.get(window)
            # A result that a restore has returned without some inputs stays until the next change.
            known = old and {one for one in old.inputs if one in self.store.held}
            if window in final or known == set(inputs):
                continue
            if old:
                old.retracted = True
            values = tuple((f"listedAt{self.name}", dict(one.values)["value"]) for one in inputs)
            self.add(Item(self.name, window[0], "result", values, tuple(inputs), day=window[1]))

    def _update_view(self):
        records = [one for one in self.current([("A", VIEWED)]) if one.in_view]
        wanted = {one.values[:1]: one for one in records}
        for row in self.own("row"):
            if not row.is_withdrawn and row.values in wanted:
                row.inputs = (wanted.pop(row.values),)
            else:
                row.retracted = True
        for values, record in wanted.items():
            self.add(Item(self.name, VIEWS, "row", values, (record,)))

    # What an operator does

    def purge_copies(self, items):
        """Purge assertions of a partner here, with what this site derived from them."""
        self.store.erased.update(items)
        for one in self.own("inference", "result", "copy", "row"):
            one.purged |= any(item in one.inputs for item in items)
        for one in self.store.held:  # What a partner has derived and purged waits no longer.
            if one.is_purged and any(item in one.inputs for item in items):
                self.store.erased.add(one)

    def age_out(self, place):
        old = {one for one in self.store.held if one.place == place}
        derived = {one for one in self.own("inference", "result") if old & set(one.inputs)}
        self.store.aged |= {one for one in old if self.stores(one)}
        self.store.erased |= old | derived

    def rederive(self, place):
        """Only a result that a restore has returned without some inputs differs now."""
        days = {one.day for one in self.current([place]) if one.kind == "message"}
        for one in self.own("result") if place in self.windows else ():
            is_orphan = any(item not in self.store.held for item in one.inputs)
            one.retracted |= is_orphan and one.domain == place[1] and one.day in days

    def purge_untraceable(self, domain):
        """Purge the results whose inputs a restore has lost."""
        for one in self.own("inference", "result"):
            is_orphan = any(item not in self.store.held for item in one.inputs)
            one.purged |= is_orphan and one.domain == domain

    def approve_erasures(self):
        self.store.erased.update(one for one in self.store.held if one.is_purged)

    # What must be found. `places` are the domains of a limited token.

    def in_query(self, places=None):
        originals = {one.original for one in self.current(places)}
        return Bounds.exactly(f"{name} {mark}" for one in originals for name, mark in one.values)

    def in_series(self, places=None):
        originals = {one.original for one in self.current(places)}
        measured = (one for one in originals if one.day is not None and one.kind != "result")
        return Bounds.exactly(marker for one in measured for marker in one.markers)

    def in_tables(self, places=None):
        rows = (one for one in self.current(places) if one.kind in ("record", "row"))
        return Bounds.exactly(marker for one in rows for marker in one.markers)

    def in_streams(self, places=None):
        current = self.current(places)
        return Bounds.exactly(f"{one.source} {mark}" for one in current for mark in one.markers)

    def in_history(self, places=None, *, files=False):
        visible = self.visible(places)
        sure = [one for one in visible if not one.is_unsure]
        return Bounds.between(markers_of(sure, files=files), markers_of(visible, files=files))

    def by_cid(self, places=None):
        named = [one for one in self.visible(places) if one.cid]
        sure = [one for one in named if not one.is_unsure]
        return Bounds.between(markers_of(sure, files=True), markers_of(named, files=True))

    def in_public(self):
        terms = Contract(self.name, None, list(self.opened), public=True, is_open=True)
        served = [one for one in self.store.held if self.may_send(one, terms)]
        cited = [
            one
            for one in self.store.held
            if self.may_send(one, replace(terms, history=True))
            and one not in self.opened[one.place]
        ]
        return Bounds.between(markers_of(served, files=True), markers_of(cited))

    def in_feeds(self):
        current = self.current()
        return Bounds(
            *(
                Counter(f"{one.source} {marker}" for one in chosen for marker in one.markers)
                for chosen in (
                    [one for one in current if self.store.fed.get(one)],
                    [one for one in current if one in self.store.feedable],
                )
            )
        )

    def in_files(self):
        stored = [one for one in self.store.held if self.stores(one)]
        sure = [one for one in stored if not one.is_unsure]
        sure = [one for one in sure if not (one.is_purged and one.source == self.name)]
        allowed = markers_of(stored, files=True) | self.store.sensor_rows.keys()
        return Bounds.between(markers_of(sure, files=True), allowed)


class Model:
    """Four sites. B is the NDN producer, and A follows its sensor rows under `grant`."""

    def __init__(self):
        self.sites = {name: ModelSite(name) for name in ("A", "B", "C", RELEASED_SITE)}
        self.sites[RELEASED_SITE].prompt = False
        self.contracts = []
        self.grant = self.ndn_contract = None

    def settle(self):
        """Deliver and derive. Every contract leads to a later site, or comes from the last."""
        self._follow()
        for site in self.sites.values():
            for contract in self.contracts:
                if contract.subscriber == site.name and not contract.ended:
                    self._deliver(contract, self.sites[contract.publisher], site)
            site.derive()

    def _follow(self):
        follower, rows = self.sites["A"], self.sites["B"].store.sensor_rows
        followed = {one.values[0][1]: one for one in follower.own("sensed") if not one.is_purged}
        for marker, item in followed.items():
            item.purged = marker not in rows
        for marker in rows:
            if marker not in followed:
                values = (("value", marker),)
                follower.add(Item("A", "pulse", "sensed", values, (self.grant,), day=0))

    def _deliver(self, contract, publisher, subscriber):
        held = subscriber.store.held
        for item in publisher.store.held:
            is_new = contract not in held.get(item, ()) and item not in subscriber.store.erased
            if is_new and publisher.may_send(item, contract):
                held[item] = (*held.get(item, ()), contract)

    def end_follow(self):
        """A purges the grant of a restored B. Its rows may have been sent to B again by then."""
        follower, producer = self.sites["A"], self.sites["B"]
        for contract in self.contracts:
            if (contract.publisher, contract.subscriber, contract.ended) == ("A", "B", False):
                self._deliver(contract, follower, producer)
        for item in follower.own("sensed"):
            item.unsure = True
        follower.purge_copies([self.grant])
        self.grant.purged = True

    def partners(self, site):
        """The sites that a restored site asks for its own assertions."""
        pairs = [{one.publisher, one.subscriber} for one in self.contracts if not one.is_open]
        others = [one for one in self.sites.values() if one is not site]
        return [one for one in others if {site.name, one.name} in pairs]

    def lost_by_restore(self, site):
        """The site's own assertions that neither its backup nor a partner has."""
        later = [one for one in site.store.held if one not in site.backup.held]
        return [
            item
            for item in later
            if item.source == site.name and not any(one.shows(item) for one in self.partners(site))
        ]

    def restore(self, site):
        lost, before = self.lost_by_restore(site), site.store
        site.store = site.backup.copy()
        for item in before.held:
            if item in site.store.held:
                continue
            site.store.fed[item] = False  # It may come back ahead of its forwarding permission.
            if item.source == site.name and item not in lost:
                site.add(item)
            if item.source == site.name and item.is_withdrawn:
                item.unsure = True
            # A follower purges the sensor rows that partners return, and reads them again.
            item.purged |= item.source == site.name and item.kind == "sensed"
        for item in site.own("inference", "row"):
            item.retracted |= item.inputs[0] in lost
        for item in site.own("result"):  # Those inferences are its inputs too.
            item.retracted |= any(one in lost and one.place in site.rules for one in item.inputs)
        # A window is computed again if a notice returns for one of the backup's inputs.
        inputs = (one for one in site.backup.current if one.kind == "message" and one.is_withdrawn)
        site.due = {(one.domain, one.day) for one in inputs if one.place in site.windows}

"""One run: a seed's actions, with the sites at rest after each, and comparisons in between."""

import random
import time
from collections import Counter
from functools import partial
from itertools import chain

from tests.seams import observation
from tests.seams.actions import Actions
from tests.seams.model import RELEASED_SITE, Model
from tests.seams.sites import new_sites

ROUND = {
    "publish": 10,
    "sync": 5,
    "offer": 3,
    "purge": 3,
    **dict.fromkeys(["supersede", "retract", "republish", "crawl", "sense"], 2),
    **dict.fromkeys(["purge_record", "view", "open_domain", "restore", "fill_index"], 2),
    **dict.fromkeys(["purge_copy", "purge_participant", "age_out", "approve", "rotate"], 1),
    **dict.fromkeys(["end", "subscribe", "close_domain", "limit_token"], 1),
    **dict.fromkeys(["revert", "drop", "rederive", "check"], 1),
}
"""How often each action comes up in a round."""
PATIENCE = 120
"""The seconds after which a difference from the model counts as lasting."""


class Mismatch(AssertionError):
    """The sites have not come to agree with the model."""


class Run:
    def __init__(self, model, sites, seed, patience=PATIENCE):
        self.model, self.sites, self.patience = model, sites, patience
        self.chance = random.Random(seed)
        self.actions = Actions(model, sites, self.chance)
        self.done = Counter()
        self._answers = {}

    def until_none(self, *checks):
        """Repeat each check until it gives no differences."""
        give_up, pause = None, 0.02
        while failed := {check: lines for check in checks if (lines := check())}:
            give_up, checks = give_up or time.monotonic() + self.patience, failed
            if time.monotonic() >= give_up:
                raise Mismatch("\n".join(["", *chain(*failed.values())]))
            time.sleep(pause := min(pause * 1.7, 4))

    def step(self, name, *arguments):
        """Do an action if it is possible now, and wait until the sites are at rest."""
        if (told := getattr(self.actions, name)(*arguments)) is None:
            return False
        self.done[name] += 1
        print(f"{self.done.total()}. {name}: {told}", flush=True)
        self.model.settle()
        for site in (self.actions.old, *self.model.sites.values()):  # The order of delivery.
            if self._answers.get(site.name) != site.in_query() or name == "restore":
                self.until_none(partial(observation.query_differences, self.sites, site))
                self._answers[site.name] = site.in_query()
            self.until_none(partial(self._unfinished, site))
        while self.actions.due_backups:
            site = self.actions.due_backups.pop()
            self.sites.back_up(site.name)
            site.backup = site.store.copy()
        return True

    def _unfinished(self, site):
        """The work that a site has yet to do. A prompt site's operator approves each erasure."""
        daemon, work = self.sites[site.name], []
        if site.rules:
            work += [one for one in daemon.api("GET", "/v1/pipelines") if one["lag"]]
        if site.prompt and (requests := daemon.api("GET", "/v1/erasures")):
            if cids := [one["cid"] for one in requests if one["due"] is None]:
                daemon.api("POST", "/v1/erasures/approve", {"cids": cids})
            work += requests
        shown = {one["id"]: one for one in daemon.api("GET", "/v1/contracts")}
        for terms in self.model.contracts:
            if site.name in (terms.publisher, terms.subscriber):
                found = shown.get(terms.id, {"state": "unknown", "lag": None})
                if terms.is_open and terms.ended and terms.id not in shown:
                    continue
                lag = found["lag"] if site.name == terms.publisher else 0
                if (found["state"], lag) != ("ended" if terms.ended else "active", 0):
                    work.append({**found, "terms": terms})
        return [f"{site.name} is not at rest: {one}" for one in work]

    def compare(self):
        print("compare", flush=True)
        of_site = partial(observation.comparisons, self.sites, named=self.actions.named)
        self.until_none(*chain(*map(of_site, self.model.sites.values())))

    def begin(self):
        actions = self.actions
        self.step("set_up")
        for route in (("A", "B"), ("B", "C"), ("B", RELEASED_SITE)):
            self.step("offer", route)
        for site in (actions.a, actions.b, actions.c):
            self.step("limit_token", site)

    def play_round(self):
        """An action that is not possible in its turn is tried again after each later one."""
        deck, waiting = list(Counter(ROUND).elements()), []
        self.chance.shuffle(deck)
        for name in deck:
            if name == "end":  # The NDN feed reports no lag, and must not miss its permission.
                self.until_none(partial(observation.feed_differences, self.sites, self.actions.b))
            waiting = [one for one in [*waiting, name] if not self.step(one)]
        self.compare()


def play(seed, folder, rounds=1, patience=PATIENCE):
    """Returns how often each action was done. Raises `Mismatch`."""
    model = Model()
    with new_sites(model, folder) as sites:
        run = Run(model, sites, seed, patience)
        run.begin()
        for _ in range(rounds):
            run.play_round()
        return run.done

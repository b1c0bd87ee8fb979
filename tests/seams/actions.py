"""What users do. Each action is done to the real sites and to the model, and says what it did.

An action returns None if the sites are in no state for it. Every choice depends only on the seed
and the model, so a seed always gives the same actions.
"""

import time

from factmesh.ndn.reader import request
from tests.crawler.mocks import entity
from tests.ndn.study import NOON, payload, policy, section, stamp
from tests.node.steps import SEGMENT_FULL
from tests.seams.model import RELEASED_SITE, VIEWED, VIEWS, Contract, Item
from tests.seams.sites import DOMAINS
from tests.support import wait_for

SHARED = ("north", "south")
"""The domains that take messages, tables and crawls."""
ROUTES = {("A", "B"): "A", ("B", "C"): "ABO", ("A", "C"): "A", ("B", "O"): "AB", ("O", "B"): "O"}
"""The sources that a publisher may offer to a subscriber."""

_DENY = {"without_predicates": [f"urn:factmesh:domain:{one}#email" for one in SHARED]}
_RULE = """@prefix sh: <http://www.w3.org/ns/shacl#> . @prefix : <urn:factmesh:domain:DOMAIN#> .
:Rule a sh:NodeShape ; sh:targetSubjectsOf :value ; sh:rule [ a sh:TripleRule ;
    sh:subject sh:this ; sh:predicate :seenAtSITE ; sh:object [ sh:path :value ] ] ."""
_WINDOW = "CONSTRUCT { [] :listedAtSITE ?v } WHERE { ?m :level ?level ; :value ?v }"


class Actions:
    def __init__(self, model, sites, chance):
        self.model, self.sites, self.chance = model, sites, chance
        self.a, self.b, self.c, self.old = model.sites.values()
        self.named = []
        """The items whose CIDs are known."""
        self.tables = {domain: {} for domain in SHARED}
        """A's files: each key's markers, and whether it meets the views' condition."""
        self.versions = []
        """The domain, CID and rows of each version that A can revert to."""
        self.due_backups = []
        self.count = 0

    def marker(self):
        self.count += 1
        return f"mk{self.count % 1000:03}x{self.chance.getrandbits(32):08x}"

    def maybe(self, odds=0.5):
        return self.chance.random() < odds

    def one_of(self, things):
        return self.chance.choice(things) if (things := list(things)) else None

    def some_of(self, things, odds=0.7):
        return [one for one in things if self.maybe(odds)] or [self.one_of(things)]

    def api(self, site, *request, **parameters):
        return self.sites[site.name].api(*request, **parameters)

    def name(self, item, cid):
        item.cid = cid
        self.named.append(self.model.sites[item.source].add(item))
        return f"{item.source}/{item.domain} {dict(item.values)} file={item.file} day={item.day}"

    def set_up(self):
        for site in (self.b, self.c):
            site.prompt = self.maybe()
        self.b.feed = Contract("B", None, [(source, self.one_of(SHARED)) for source in "AB"])
        self.sites.start(self.model)
        for site in (self.a, self.b):
            self._add_derivers(site)
        self._follow()
        self._grant_reader()
        return f"feeds {self.b.feed.places}; " + "; ".join(
            f"{one.name} prompt={one.prompt} rules={one.rules} windows={one.windows}"
            for one in (self.a, self.b, self.c)
        )

    def _add_derivers(self, site):
        source = self.sites.ids["A"]
        site.rules, site.windows = ([("A", one) for one in self.some_of(SHARED)] for _ in "12")
        for _, domain in site.rules:
            text = _RULE.replace("DOMAIN", domain).replace("SITE", site.name)
            self.api(
                site, "PATCH", f"/v1/models/{domain}", {"rules": {"text": text}}, source=source
            )
        for _, domain in site.windows:
            body = {"query": _WINDOW.replace("SITE", site.name), "window": "1d", "source": source}
            self.api(site, "PUT", f"/v1/pipelines/{domain}/daily", body)

    # Messages and crawls

    def publish(self, site=None, old=None):
        site = site or self.one_of([self.a] * 5 + [self.b, self.old])
        item = Item(site.name, old.domain if old else self.one_of(SHARED), "message")
        item.values = tuple(
            (name, self.marker()) for name in ("value", "email")[: 1 + self.maybe(0.3)]
        )
        message, options = dict(item.values), {"supersedes": old.cid} if old else {}
        if old.day is not None if old else site is self.a and self.maybe():
            item.day = self.count // 40 + self.maybe()
            message |= {"time": stamp(NOON + item.day * 86_400), "level": self.count}
            options["series"] = "levels"
        daemon = self.sites[site.name]
        if self.maybe(0.4):
            item.file = self.marker()
            item.file_cid = daemon.request("POST", "/v1/objects", content=item.file).json()["cid"]
            options["attach"] = f"{item.file_cid}/scan.txt"
        reply = daemon.api("POST", "/v1/publish", message, domain=item.domain, **options)
        return self.name(item, reply["results"][0]["cid"])

    def _own(self, *kinds):
        return [one for site in self.model.sites.values() for one in site.own(*kinds)]

    def supersede(self):
        current = [one for one in self._own("message") if not one.is_withdrawn]
        if old := self.one_of(one for one in current if self.model.sites[one.source].shows(one)):
            old.retracted = True
            return f"{old.markers} by {self.publish(self.model.sites[old.source], old)}"
        return None

    def retract(self):
        items = self._own("message", "copy")
        if item := self.one_of(one for one in items if not one.is_withdrawn):
            self.sites[item.source].retract(item.cid)
            item.retracted = True
        return item and f"{item.source} {item.kind} {item.markers}"

    def purge(self):
        items = self._own("message", "copy", "crawled")
        if item := self.one_of(one for one in items if not one.is_purged and not one.is_unsure):
            self.sites[item.source].api("POST", "/v1/purge", {"cids": [item.cid]})
            item.purged = True
        return item and f"{item.source} {item.kind} {item.markers}"

    def purge_copy(self):
        site = self.one_of([self.b, self.c])
        items = [one for one in site.current() if one.cid and one.source != site.name]
        if item := self.one_of(items):
            self.api(site, "POST", "/v1/purge", {"cids": [item.cid]})
            site.purge_copies([item])
            self.back_up(site)
        return item and f"at {site.name}, {item.source} {item.kind} {item.markers}"

    def republish(self):
        copied = [one.original for one in self.b.own("copy")]
        items = [one for one in self.b.current() if one.kind == "message" and one not in copied]
        if not (item := self.one_of(filter(self.b.may_forward, items))):
            return None
        cid = self.api(self.b, "POST", f"/v1/assertions/{item.cid}/republish")["cid"]
        copy = Item("B", item.domain, "copy", item.values, (item,), item.file)
        copy.file_cid = item.file_cid
        return self.name(copy, cid)

    def crawl(self):
        site, domain = self.one_of([self.a, self.b]), self.one_of(SHARED)
        path, marker = f"/{site.name}/{domain}", self.marker()
        url = self.sites.web.put(path, entity(title=marker), ETag=f'"{self.count}"')
        body = {"url": url, "domain": domain, "allow_hosts": [self.sites.web.host]}
        crawl = f"/v1/crawls/{self.api(site, 'POST', '/v1/crawls', body)['id']}"
        wait_for("the crawl", lambda: self.api(site, "GET", crawl, wait=10)["passed"] is not None)
        for earlier in site.own("crawled"):
            earlier.retracted |= earlier.key == path
        (document,) = self.api(site, "GET", f"{crawl}/report")["documents"]
        item = Item(site.name, domain, "crawled", (("title", marker),), key=path)
        return self.name(item, document["stored"])

    # Datasets

    def sync(self, domain=None):
        table = self.tables[domain := domain or self.one_of([VIEWED, *SHARED])]
        for key in self.chance.sample(range(6), 3):
            value, _, in_view = table.pop(f"k{key}", None) or (self.marker(), "", self.maybe(0.8))
            if self.maybe(0.8) or not table:
                email = self.marker() if self.maybe(0.4) else ""
                table[f"k{key}"] = self.marker() if self.maybe() else value, email, in_view
        self._sync(domain)
        self._sign_changes(domain)
        return f"{domain} {table}"

    def revert(self):
        if not (version := self.one_of(v for v in self.versions if v[2] != self.tables[v[0]])):
            return None
        domain, cid, table = version
        self.api(self.a, "POST", f"/v1/datasets/{domain}/people/revert", {"version": cid})
        self.tables[domain] = dict(table)
        self._sign_changes(domain)
        return f"{domain} {table}"

    def drop(self):
        if domain := self.one_of(filter(self.tables.get, SHARED)):
            self.api(self.a, "DELETE", f"/v1/datasets/{domain}/people")
            self.tables[domain] = {}
            self._sign_changes(domain)
        return domain

    def _sync(self, domain):
        table = self.tables[domain]
        lines = [f"{key},{value},{email},{n:d}\n" for key, (value, email, n) in table.items()]
        reply = self.sites["A"].request(
            "PUT",
            f"/v1/datasets/{domain}/people",
            content="".join(["id,value,email,n\n", *lines]),
            params={"key": "id", "text": "email", "number": "n", "force": True, "format": "csv"},
        )
        assert reply.is_success, reply.text
        self.versions.append((domain, reply.json()["cid"], dict(table)))

    def _sign_changes(self, domain, *, anew=False):
        """Make the model's records equal to A's file. With `anew`, none of them stays."""
        wanted = {
            (key, (("value", value), ("email", email))[: 1 + bool(email)]): in_view
            for key, (value, email, in_view) in self.tables[domain].items()
        }
        for one in self._records(domain):
            is_kept = self.a.shows(one) and not one.is_withdrawn and (one.key, one.values) in wanted
            if is_kept and not anew and wanted[one.key, one.values] == one.in_view:
                del wanted[one.key, one.values]
            else:
                one.retracted = True
        for (key, values), in_view in wanted.items():
            self.a.add(Item("A", domain, "record", values, key=key, in_view=in_view))

    def _records(self, domain):
        """A's records of all versions, wherever they are."""
        held = {one: None for site in self.model.sites.values() for one in site.store.held}
        return [one for one in held if one.kind == "record" and one.domain == domain]

    def purge_record(self):
        records = [one for one in self.a.own("record") if self.a.shows(one) and not one.is_unsure]
        if not (chosen := self.one_of(records)):
            return None
        path = f"/v1/datasets/{chosen.domain}/people/purge"
        self.api(self.a, "POST", path, {"key": [chosen.key], "unsearchable": "purge"})
        for domain, _, table in [*self.versions, (chosen.domain, None, self.tables[chosen.domain])]:
            if domain == chosen.domain:
                table.pop(chosen.key, None)
        self.a.purge_untraceable(chosen.domain)
        for one in self._records(chosen.domain):
            one.purged |= one.key == chosen.key
        for one in self.a.store.aged:  # These cannot be searched.
            one.purged |= (one.kind, one.place) == ("record", chosen.place)
        return f"{chosen.domain} {chosen.key}"

    def view(self):
        def is_ready(site):
            records = [one for one in site.current([("A", VIEWED)]) if one.kind == "record"]
            return records and (site is self.a or all(map(site.may_forward, records)))

        sites = [one for one in (self.a, self.b) if not one.has_view and is_ready(one)]
        if site := self.one_of(sites):
            body = {"of": f"{VIEWED}/people", "columns": ["value"], "where": ["n > 0"]}
            self.api(site, "PUT", f"/v1/datasets/{VIEWS}/of{site.name}/view", body)
            site.has_view = True
            self.back_up(site)
        return site and site.name

    # Contracts, public domains and tokens

    def offer(self, route=None):
        """With a `route`, the offer is a wide one, so that the run has something to pass on."""
        odds = 0.9 if route else 0.6
        publisher, subscriber = route = route or self.one_of(ROUTES)
        sources = self.some_of(ROUTES[route], odds)
        domains = self.some_of(SHARED if publisher == RELEASED_SITE else DOMAINS, odds)
        terms = Contract(publisher, subscriber, [(s, d) for s in sources for d in domains])
        terms.forwarding = self.maybe(odds)
        terms.public = terms.forwarding and publisher == "A" and self.maybe()
        terms.history = subscriber == "C" and self.maybe(0.4)
        terms.denies, terms.narrowed = self.maybe(1.1 - odds), self.maybe(0.15)
        terms.share_derived = self.maybe(0.3)
        body = {
            "to": self.sites.ids[subscriber],
            "sources": [self.sites.ids[one] for one in sources],
            "domains": domains,
            "allow_forwarding": terms.forwarding,
            "allow_public": terms.public,
            "share_derived": terms.share_derived,
            "criteria": _DENY if terms.denies else {},
        } | ({"with_history": True} if terms.history else {})
        ticket = self.sites[publisher].api("POST", "/v1/contracts/offer", body)["ticket"]
        body = {"ticket": ticket, "criteria": _DENY if terms.narrowed else {}}
        return self._accept(terms, "accept", body)

    def _accept(self, terms, verb, body):
        terms.id = self.sites[terms.subscriber].api("POST", f"/v1/contracts/{verb}", body)["id"]
        self.model.contracts.append(terms)
        self.back_up(self.model.sites[terms.subscriber])
        return str(terms)

    def end(self):
        if terms := self.one_of(one for one in self.model.contracts if not one.ended):
            party = self.one_of([terms.publisher, terms.subscriber])
            self.sites[party].api("POST", f"/v1/contracts/{terms.id}/end")
            terms.ended = True
        return terms and f"by {party}, {terms}"

    def _set_public(self, site, method, place):
        self.api(site, method, f"/v1/public/{place[1]}", source=self.sites.ids[place[0]])

    def open_domain(self):
        site = self.one_of([self.a, self.b])
        place = self.one_of(["A", site.name]), self.one_of([*SHARED, *DOMAINS])
        if place in site.opened:
            return None
        self._set_public(site, "PUT", place)
        site.opened[place] = {one for one in site.store.held if one.is_withdrawn}
        self.back_up(site)
        return f"at {site.name}, {place}"

    def _opened(self):
        return [(site, place) for site in (self.a, self.b) for place in site.opened]

    def _subscriptions(self, site, place):
        public = [one for one in self.model.contracts if one.is_open]
        return [one for one in public if (one.publisher, one.places) == (site.name, [place])]

    def subscribe(self):
        if not (new := [one for one in self._opened() if not self._subscriptions(*one)]):
            return None
        site, (source, domain) = self.one_of(new)
        terms = Contract(site.name, "C", [(source, domain)], True, True, is_open=True)
        address = self.api(site, "GET", "/v1/status")["address"]
        body = {"address": address, "domain": domain, "source": self.sites.ids[source]}
        return self._accept(terms, "subscribe", body)

    def close_domain(self):
        if len(self._opened()) < 2:
            return None
        site, place = self.one_of(self._opened())
        self._set_public(site, "DELETE", place)
        del site.opened[place]
        for terms in self._subscriptions(site, place):
            terms.ended = True
        return f"at {site.name}, {place}"

    def limit_token(self, site=None):
        site = site or self.one_of([self.a, self.b, self.c])
        if site.name in self.sites.tokens:
            self.api(site, "DELETE", "/v1/tokens/limited")
        places = self.some_of(
            [(s, d) for s in ("A" if site is self.a else "AB") for d in DOMAINS], 0.4
        )
        domains = [{"source": self.sites.ids[source], "name": name} for source, name in places]
        body = {"name": "limited", "rights": ["read"], "domains": domains}
        self.sites.tokens[site.name] = self.api(site, "POST", "/v1/tokens", body)["secret"], places
        self.back_up(site)
        return f"at {site.name}, {places}"

    # NDN

    def _follow(self):
        terms = Contract("B", "A", [], forwarding=self.maybe(0.7))
        body = {
            "to": self.sites.ids["A"],
            "policy": "policy-id 1\n" + section(["/pulse"]),
            "allow_forwarding": terms.forwarding,
        }
        offered = self.api(self.b, "POST", "/v1/ndn/offers", body)
        self.api(
            self.a, "POST", "/v1/ndn/follows", {"ticket": offered["ticket"], "domain": "pulse"}
        )
        terms.id, self.model.grant = offered["id"], Item("B", "ndn", "grant")
        self.model.ndn_contract = terms
        self.a.store.held[self.model.grant] = (terms,)
        wait_for("the grant", self._grant_cid)

    def _grant_cid(self):
        follows = self.api(self.a, "GET", "/v1/ndn/follows")
        return next(
            one["grant"] for one in follows if one["contract"] == self.model.ndn_contract.id
        )

    def _grant_reader(self):
        asked = request("/reader", self.sites.reader_home)
        body = {"request": asked, "policy": policy("/reader", section(["/feed"]))}
        self.sites.ndn_grant = self.api(self.b, "POST", "/v1/ndn/grants", body)["grant"]

    def sense(self):
        """Rows come from a new participant or from one who is still in the study."""
        rows = self.b.store.sensor_rows
        participant = self.one_of([*rows.values(), f"p{self.count}", f"p{self.count}"])
        line = f"{stamp(NOON + self.count)},{self.count},{(marker := self.marker())}"
        body = payload(f"pulse/{participant}/rate", [line], "timestamp,rate,value")
        self.api(self.b, "POST", "/v1/ndn/payloads", body)
        rows[marker] = participant
        return f"{participant} {marker}"

    def purge_participant(self):
        rows = self.b.store.sensor_rows
        if participant := self.one_of(rows.values()):
            self.api(self.b, "POST", "/v1/ndn/purge", {"name": f"pulse/{participant}"})
            self.b.store.sensor_rows = {m: who for m, who in rows.items() if who != participant}
            self.back_up(self.b)
        return participant

    # Upkeep

    def age_out(self):
        """Set a limit that all of a domain has passed, and lift it again."""
        site = self.one_of([self.a, self.b, self.c])
        places = {one.place: None for one in site.current() if one.domain in SHARED}
        viewed = ("A", VIEWED) if site is not self.c else None
        if not (place := self.one_of(one for one in places if one != viewed)):
            return None
        path, source = f"/v1/age-limits/{place[1]}", self.sites.ids[place[0]]
        old_enough = time.time() + 1
        wait_for("the assertions to be a second old", lambda: time.time() > old_enough)
        self.api(site, "PUT", path, {"age": "1s"}, source=source)
        wait_for("the purge by age", lambda: not self.sites.unpurged(site.name, source, place[1]))
        self.api(site, "DELETE", path, source=source)
        site.age_out(place)
        if site is self.a:
            self.versions = [one for one in self.versions if one[0] != place[1]]
        self.back_up(site)
        return f"at {site.name}, {place}"

    def approve(self):
        def has_requests(site):
            return any(one.is_purged and site.stores(one) for one in site.store.held)

        if site := self.one_of(filter(has_requests, (self.b, self.c))):
            cids = [one["cid"] for one in self.api(site, "GET", "/v1/erasures")]
            self.api(site, "POST", "/v1/erasures/approve", {"cids": cids})
            site.approve_erasures()
        return site and site.name

    def fill_index(self):
        """Publish so much that a site's index writes what it has to a file."""
        site = self.one_of([self.a, self.b, self.c])
        self.sites[site.name].publish({"filler": SEGMENT_FULL}, "filler")
        return site.name

    def rederive(self):
        site = self.one_of([self.a, self.b])
        _, domain = place = self.one_of(site.rules + site.windows)
        self.api(site, "POST", f"/v1/rederive/{domain}", source=self.sites.ids["A"])
        site.rederive(place)
        return f"at {site.name}, {place}"

    def check(self):
        site = self.one_of([self.a, self.b, self.c])
        assert not (damage := self.api(site, "POST", "/v1/check")["damage"]), damage
        return site.name

    def rotate(self):
        site = self.one_of([self.a, self.b, self.c])
        self.api(site, "POST", "/v1/keys/rotate", {})
        self.back_up(site)
        return site.name

    def back_up(self, site):
        """An operator takes a backup after each change that partners cannot return."""
        if site is not self.old:
            self.due_backups.append(site)

    def restore(self):
        def loses_track(site):
            lost = [one for one in self.model.lost_by_restore(site) if not one.is_purged]
            others = [one for one in self.model.sites.values() if one is not site]
            # A view's rows may be signed anew or not, which only an ended contract would show.
            cut_off = {one.subscriber for one in self.model.contracts if one.ended}
            if any(one.current([(site.name, VIEWS)]) for one in others if one.name in cut_off):
                return True
            return any(one.shows(item) for one in others for item in lost)

        def loss(site):
            return len(site.store.held) - len(site.backup.held)

        sites = [one for one in (self.a, self.b, self.c) if loss(one) > 3 and not loses_track(one)]
        if not (site := self.one_of(sites)):
            return None
        self.model.restore(site)
        self.sites.lose_and_restore(site.name)
        self._finish_recovery(site)
        return site.name

    def _finish_recovery(self, site):
        """What the manual leaves to the operator."""
        daemon = self.sites[site.name]
        refused = daemon.request("GET", "/v1/datasets", token=self.sites.tokens[site.name][0])
        assert refused.status_code == 401
        daemon.api("POST", "/v1/tokens/limited/confirm")
        names = {site: name for name, site in self.sites.ids.items()}
        for held in daemon.api("GET", "/v1/recovery")["held_domains"]:
            place = names[held["source"]], held["domain"]
            self._set_public(site, "PUT" if place in site.opened else "DELETE", place)
        wait_for("the partners", lambda: not daemon.api("GET", "/v1/recovery")["awaited"], 120)
        returned = self._row_cids()
        self._repeat_lost_notices(site)
        if site is self.a:
            self._sync_again(returned)
        if site is self.b:
            self._grant_reader()
            self.api(self.a, "POST", f"/v1/contracts/{self.model.ndn_contract.id}/end")
            self.api(self.a, "POST", "/v1/purge", {"cids": [self._grant_cid()]})
            self.model.end_follow()
            self._follow()
            self.back_up(self.a)
            self.back_up(self.b)

    def _row_cids(self):
        query = "SELECT ?g { GRAPH ?g { ?row a :people } }"
        return {
            domain: {cid for (cid,) in self.sites["A"].select(query, domain=domain)}
            for domain in SHARED
        }

    def _sync_again(self, returned):
        """A sync keeps no record unless the last version came back whole, which may be or not."""
        self.versions = []
        for domain in SHARED:
            if self.tables[domain]:
                self._sync(domain)
            else:
                reply = self.sites["A"].request("DELETE", f"/v1/datasets/{domain}/people")
                assert reply.status_code in (200, 404), reply.text
        for domain, cids in self._row_cids().items():
            self._sign_changes(domain, anew=cids.isdisjoint(returned[domain]))

    def _repeat_lost_notices(self, site):
        """A partner that had an assertion must return its notice. No other need have it."""
        daemon, partners = self.sites[site.name], self.model.partners(site)
        for item in site.own("message", "copy", "crawled", "record"):
            if any(item in one.store.held for one in partners) or not site.stores(item):
                continue
            if item.kind == "record":
                if item.purged:
                    self._repeat_record_purge(item)
            elif item.purged:
                daemon.api("POST", "/v1/purge", {"cids": [item.cid]})
            elif item.retracted and daemon.state(item.cid) == "current":
                daemon.retract(item.cid)

    def _repeat_record_purge(self, record):
        where = [f"value = {record.values[0][1]}"]
        path = f"/v1/datasets/{record.domain}/people/purge"
        reply = self.sites["A"].request(
            "POST", path, json={"where": where, "unsearchable": "purge"}
        )
        assert reply.status_code in (200, 404), reply.text

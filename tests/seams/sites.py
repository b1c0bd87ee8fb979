"""The real daemons of a run, and the web server that they crawl."""

import shutil
import sqlite3
from contextlib import ExitStack, closing, contextmanager

from factmesh.config.home import Home
from factmesh.node.init import free_port
from factmesh.node.maintenance.backup import back_up
from factmesh.node.maintenance.restore import restore
from factmesh.store import Log
from tests.crawler.mocks import serving
from tests.seams.model import RELEASED_SITE
from tests.upgrade.daemons import CURRENT, RELEASED, daemons

DOMAINS = ("north", "south", "views", "pulse")


class Sites(dict):
    """The daemons, by the names that the model gives them."""

    def __init__(self, made, folder, web):
        super().__init__(made)
        self.folder, self.web = folder, web
        self.ids = {}
        self.tokens = {}
        """Each site's limited token: its secret, and the domains that it may read."""
        self.ndn_grant = None
        self.reader_home = folder / "reader"

    def start(self, model):
        """A starts before B, whose settings name its id."""
        for name in ("A", "C", RELEASED_SITE):
            self[name].configure(_grace(model.sites[name])).start()
        ids = {"A": self["A"].ready().id}
        streams = [
            {"name": f"feed/{source}{domain}", "domain": domain}
            | ({"source": ids[source]} if source != "B" else {})
            for source, domain in model.sites["B"].feed.places
        ]
        ndn = {"enabled": True, "listen": f"127.0.0.1:{free_port()}", "streams": streams}
        self["B"].configure(_grace(model.sites["B"]), {"ndn": ndn}).start()
        self.ids = {name: daemon.ready().id for name, daemon in self.items()}

    def unpurged(self, name, source, domain):
        """The positions of a domain's content in a site's log. No route shows what is hidden."""
        with open_log(self[name]) as db:
            return Log(db).positions(source, domain, notices=False, purged=False)

    def back_up(self, name):
        back_up(Home(self[name].home), self.folder / f"{name}.tar")

    def lose_and_restore(self, name):
        (daemon := self[name]).stop()
        shutil.rmtree(daemon.home)
        restore(Home(daemon.home), self.folder / f"{name}.tar")
        daemon.start().ready()


def open_log(daemon):
    return closing(sqlite3.connect(f"file:{daemon.home}/data/log.sqlite?mode=ro", uri=True))


def _grace(site):
    return {"limits": {"erasure_grace_seconds": 0.01}} if site.prompt else {}


@contextmanager
def new_sites(model, folder):
    with ExitStack() as stack:
        web, make = stack.enter_context(serving()), stack.enter_context(daemons(folder))
        programs = {name: RELEASED if name == RELEASED_SITE else CURRENT for name in model.sites}
        yield Sites({name: make(program, name) for name, program in programs.items()}, folder, web)

"""Sites and links in memory: the real protocol code, wired up as the daemon does, with no I/O.

Each thing that the daemon does in a task of its own is a step here, so that a test picks the order.
"""

import sqlite3
import weakref
from collections import deque
from contextlib import closing
from functools import cache

from factmesh.assertion import Header, new_nonce, seal
from factmesh.config.limits import Limits
from factmesh.exchange.core import notices
from factmesh.federation.contracts import commands
from factmesh.federation.contracts.key_trust import KeyHistories
from factmesh.federation.contracts.public_domains import TokenBucket
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.sync import receiver, wire
from factmesh.federation.sync.authenticate import check_has_contract, verify_hello
from factmesh.federation.sync.protocol import PeerProtocol
from factmesh.federation.sync.recovery import RecoveryDeadline, RecoveryState
from factmesh.federation.sync.sender import SyncContext
from factmesh.federation.sync.subscription_index import SubscriptionIndex
from factmesh.formats import times
from factmesh.ipfs import file_cid
from factmesh.keys import Identity, Key, Statement
from factmesh.store import Log, Objects
from factmesh.store.derivations import Derivations
from factmesh.store.sqlite.database import schema


@cache
def _empty_log():
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(schema())
        return db.serialize()


class Site:
    def __init__(self, name, limits=None):
        self.name = name
        self.limits = limits or Limits()
        self.identity = Identity.found(self._key(0), self._key(1).public)
        self.id = self.identity.site
        self.db = sqlite3.connect(
            ":memory:", isolation_level=None, check_same_thread=False, cached_statements=1024
        )
        weakref.finalize(self, self.db.close)
        self.db.execute("PRAGMA temp_store = MEMORY")
        self._load(_empty_log())
        self.features = (wire.CHECKPOINTS,)
        self.in_cluster = False
        self.ends = []
        self.start()

    def _key(self, number):
        return Key(f"{self.name} {number}".encode().ljust(32))

    def start(self):
        self.hang_up()
        allowance = TokenBucket(self.limits.public_bytes_per_second)
        self.shared = SyncContext(
            self.id, self.db, SubscriptionIndex(self.db), allowance, RecoveryDeadline(self.db, 0)
        )
        self.do(commands.reissue_notices)

    def hang_up(self):
        for end in list(self.ends):
            end.drop()

    def write(self, work):
        if self.in_cluster:  # Another member may win the commit, and the write then runs again.
            self.db.execute("BEGIN")
            try:
                work(self.db)
            finally:
                self.db.rollback()
        with self.db:
            self.db.execute("BEGIN")
            return work(self.db)

    def do(self, action, *arguments):
        return self.write(lambda db: action(db, self.identity, *arguments))

    def contracts_changed(self):
        for end in self.ends:
            end.protocol.refresh()

    def publish(self, domain, content, files=(), **fields):
        attachments = tuple(map(file_cid, files))
        header = Header(
            self.id, domain, new_nonce(), times.now(), attachments=attachments, **fields
        )
        assertion = seal(self.identity, header, content)
        for data in files:
            Objects(self.db).put(file_cid(data), data, times.now())
        if header.revision_of:
            self.do(notices.supersede, assertion)
        else:
            Log(self.db).append([assertion])
            Derivations(self.db).record(assertion)
        return assertion

    def rotate(self, *, stolen=False):
        number = len(self.identity.history.keys)
        following = self._key(number + 1).public
        self.identity = self.identity.succeed(self._key(number), following, stolen=stolen)
        self.hang_up()
        self.do(commands.reissue_notices)

    def backup(self):
        return self.db.serialize()

    def restore(self, backup, recovery=None):
        """With the time and the key of the backup as `recovery`, it does as `factmesh restore`."""
        self.hang_up()
        self._load(backup)
        if recovery:
            RecoveryState(self.db).begin(*recovery, times.now())
        self.start()

    def _load(self, backup):
        # Deserializing in place would leave the connection's prepared statements dangling.
        with closing(sqlite3.connect(":memory:")) as saved:
            saved.deserialize(backup)
            saved.backup(self.db)

    def held(self, after=0):
        query = "SELECT cid FROM log WHERE position > ? ORDER BY position"
        return [cid for (cid,) in self.db.execute(query, (after,))]

    def files(self):
        return {data for (data,) in self.db.execute("SELECT data FROM objects")}

    def hello(self, to):
        certificate = Statement.sign(self.identity, wire.Certificate(self.name, to.name))
        credential = ContractRepository(self.db).credential(to.id)
        return wire.Hello(
            certificate, (), b"", self.limits.assertion_bytes, credential, features=self.features
        )

    def greet(self, other):
        hello = wire.decode(wire.encode(other.hello(self))[wire.LENGTH_BYTES :])
        peer = verify_hello(self.db, hello, wire.Certificate(other.name, self.name), other.id)
        check_has_contract(self.db, self.identity, peer)
        if ContractRepository(self.db).is_partner(peer.site):
            KeyHistories(self.db).learn(peer.history)
        return peer


class End:
    """One site's end of a link. A frame is sent, read, written and then acted on."""

    def __init__(self, site, peer):
        self.site = site
        self.protocol = PeerProtocol(site.shared, site.identity, peer, site.limits, lambda: None)
        self.inbox = deque()
        self.other = self.frame = self.pending = self.done = None
        site.ends.append(self)

    def send(self):
        if frame := self.protocol.next_frame(times.now()):
            self.other.inbox.append(wire.encode(frame)[wire.LENGTH_BYTES :])
        return frame

    def read(self):
        self.frame = frame = wire.decode(self.inbox.popleft())
        if isinstance(frame, wire.Batch) and self.protocol.subscribes:
            frame = receiver.check(frame, self.site.limits.assertion_bytes)
        self.pending = self.protocol.receive(frame, times.now())

    def commit(self):
        write, self.pending = self.pending, None
        self.done = self.site.write(write)

    def finish(self):
        done, self.done = self.done, None
        done()

    def take(self):
        """All the steps for the next frame."""
        self.read()
        if self.pending:
            self.commit()
            self.finish()

    def served(self):
        """The contracts that this end is sending under."""
        return list(self.protocol.sender._feeds)

    def drop(self):
        for end in (self, self.other):
            if end in end.site.ends:
                end.site.ends.remove(end)
                end.protocol.sender.close()


def connect(dialler, listener):
    """The dialler's end of a new link, which replaces any other between the two ids."""
    peers = listener.greet(dialler), dialler.greet(listener)
    for site, other in ((dialler, listener), (listener, dialler)):
        for end in [one for one in site.ends if one.other.site.id == other.id]:
            end.drop()
    far, near = End(listener, peers[0]), End(dialler, peers[1])
    near.other, far.other = far, near
    return near


def flow(*sites):
    """Run the links of `sites` until they are quiet, and return the frames that were sent."""
    frames = []
    for _ in range(1000):
        before = len(frames)
        for site in sites:
            while site.shared.index.advance():
                pass
        busy = any(end.inbox for site in sites for end in site.ends)
        for end in [end for site in sites for end in site.ends]:
            while end.inbox:
                end.take()
            while frame := end.send():
                frames.append(frame)
        if len(frames) == before and not busy:
            return frames
    raise AssertionError("The links never fall quiet.")

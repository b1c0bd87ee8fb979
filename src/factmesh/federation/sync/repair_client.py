"""Asking a peer for assertions: all that a restore has lost, or single ones that are damaged."""

import sqlite3
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import islice

from factmesh.errors import Refused
from factmesh.federation.contracts.repository import ContractRepository
from factmesh.federation.sync.recovery import RecoveryState, is_whole, reconcile, store_recalled
from factmesh.federation.sync.wire import MOST_WANTED, Copies, Frame, Recall, Want
from factmesh.ipfs import file_cid
from factmesh.keys import Identity
from factmesh.store import Log

Done = Callable[[], None]
Write = Callable[[sqlite3.Connection], Done]
"""Runs in a transaction, and returns a callback to run after the commit."""


class RepairClient:
    """A session's `Recall` and `Want` requests. Each is added to `replies` in its turn."""

    def __init__(
        self, db: sqlite3.Connection, identity: Identity, peer: str, replies: deque[Frame]
    ) -> None:
        self._db = db
        self._identity = identity
        self._peer = peer
        self._replies = replies
        self._recall: Recall | None = None
        self._is_answer_whole = True
        restore = RecoveryState(db).restore()
        self._returned_before = restore.returned if restore else 0
        self._requests: deque[tuple[Recall | Want, Callable[[Copies], Write | None]]] = deque()
        """The requests and their callbacks. Only the first has been sent."""

    @property
    def is_waiting(self) -> bool:
        return bool(self._requests)

    @property
    def is_recalling(self) -> bool:
        return self._recall is not None

    def recall(self) -> None:
        """Ask for what a restore has lost, unless the peer has answered that already."""
        self._send_recall(RecoveryState(self._db).recall_for(self._peer))

    def want(self, cids: tuple[str, ...], answered: Callable[[Copies], None]) -> None:
        self._ask(Want(cids), answered)

    def receive(self, copies: Copies) -> Write | None:
        _, answered = self._requests.popleft()
        self._replies.extend(request for request, _ in islice(self._requests, 1))
        return answered(copies)

    def _ask(self, request: Recall | Want, answered: Callable[[Copies], Write | None]) -> None:
        if not self._requests:
            self._replies.append(request)
        self._requests.append((request, answered))

    def _send_recall(self, recall: Recall | None) -> None:
        self._recall = recall
        if recall:
            self._ask(recall, partial(self._on_recalled, recall))

    def _on_recalled(self, recall: Recall, copies: Copies) -> Write | None:
        if 0 < copies.more <= recall.after:
            raise Refused("The peer's answer to a recall does not advance.")
        log = Log(self._db)
        if lacking := [cid for cid in copies.omitted or () if log.position_of(cid) is None]:
            self._want_omitted(recall, copies, lacking)
            return None
        return self._take_page(recall, copies)

    def _want_omitted(self, recall: Recall, page: Copies, lacking: list[str]) -> None:
        """Ask for the assertions that a page only names, and then take the page."""

        def answered(copies: Copies) -> Write | None:
            if not (rest := lacking[copies.more or MOST_WANTED :]):
                files, objects = page.files + copies.files, page.objects + copies.objects
                return self._take_page(recall, Copies(files, objects, page.more, page.omitted))

            def write(db: sqlite3.Connection) -> Done:
                store_recalled(db, self._identity, copies.files, copies.objects)
                return partial(self._want_omitted, recall, page, rest)

            return write

        self._ask(Want(tuple(lacking[:MOST_WANTED])), answered)

    def _take_page(self, recall: Recall, copies: Copies) -> Write | None:
        log = Log(self._db)
        new = [data for data in copies.files if log.position_of(file_cid(data)) is None]
        following = Recall(copies.more, recall.since) if copies.more else None
        # The peer may have become a partner since, by showing a contract that the backup lacked.
        is_partner = ContractRepository(self._db).is_partner(self._peer)
        if not following and recall.since is None and is_partner:
            following = RecoveryState(self._db).recall_for(self._peer)

        def is_whole_so_far(db: sqlite3.Connection) -> bool:
            return (self._is_answer_whole or not recall.after) and is_whole(db, copies)

        def go_on(whole: bool) -> None:
            self._is_answer_whole = whole
            self._send_recall(following)

        def write(db: sqlite3.Connection) -> Done:
            store_recalled(db, self._identity, new, copies.objects)
            whole = is_whole_so_far(db)
            if not following:
                RecoveryState(db).note_heard(self._peer, whole=whole)
                if recall.since is not None or new or recall.after:
                    self._reconcile(db)
            return partial(go_on, whole)

        if new or not following:
            return write
        go_on(is_whole_so_far(self._db))
        return None

    def _reconcile(self, db: sqlite3.Connection) -> None:
        """Settle what the peer has returned. A partner younger than the restore seldom has any."""
        if restore := RecoveryState(db).restore():
            is_old = self._peer in ContractRepository(db).parties(partners_by=restore.at)
            if is_old or restore.returned != self._returned_before:
                reconcile(db, self._identity, restore.head)

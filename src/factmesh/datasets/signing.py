"""The second step of a sync, in workers: checking and signing its changes, and then its version."""

import os
import pickle
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import asdict, replace

from factmesh.assertion import Assertion, Header, Quad, new_nonce, quads, seal
from factmesh.assertion.dataset import NOTHING, ROW, VERSION_KIND, Description, Version, root_of
from factmesh.assertion.rows import SELF, RowSealer
from factmesh.assertion.signed import Annotation
from factmesh.datasets.plan import CID_BYTES, KEPT, PendingChange, Plan, read_part
from factmesh.datasets.records import BadLine, BadLines, Sync
from factmesh.errors import Refused
from factmesh.exchange.workers.process import Worker
from factmesh.store.annotations import FIRST_SYNC, PARENT_SYNC, of_time
from factmesh.store.packing import prepacked

_SMALL_ROW = 4096
"""A dry run signs only longer rows, which might be over a limit."""


class Checked(NamedTuple):
    """What the domain's model and the limits say of one part of a sync."""

    problems: BadLines
    warnings: list[str]


def sign_part(
    worker: Worker, sync: Sync, path: Path, classes: tuple[str, ...], issued: int
) -> Checked:
    """Check a file of changes. Unless it is a dry run, put the signed assertions in its place."""
    limits, identity = worker.limits, worker.identity
    model = worker.model(sync.source, sync.domain)
    checked = Checked(BadLines(limits.listed_problems), [])
    header = Header(sync.source, sync.domain, "", issued, classes, dataset=sync.iri)
    rows, signed, cids = RowSealer(identity, header), [], []
    changes = read_part(path)
    nonces = os.urandom(16 * len(changes)).hex(" ", 16).split()
    for change, nonce in zip(changes, nonces, strict=True):
        line, fingerprint, content, annotations, replaces = change
        if content is None:
            signed += [] if sync.dry_run else [_notice(worker, header, replaces, None)]
            continue
        try:
            if model.shapes_digest:
                warnings = model.validate(_graph_of(change), limits.listed_problems)[1]
                checked.warnings.extend(warnings[: limits.listed_problems - len(checked.warnings)])
            if sync.dry_run and isinstance(content, str) and len(content) < _SMALL_ROW:
                continue
            if isinstance(content, str) and not annotations:
                record = rows.seal(content, nonce, fingerprint.hex(), replaces)
            else:
                own = replace(header, nonce=nonce, record=fingerprint.hex(), revision_of=replaces)
                record = seal(identity, own, _graph_of(change), annotations)
            if len(record.data) > limits.assertion_bytes:
                raise limits.exceeded("assertion_bytes", "The record")
        except Refused as error:
            checked.problems.add(BadLine(line, str(error)))
            continue
        if replaces and not sync.dry_run:
            signed.append(_notice(worker, header, replaces, record.cid))
        signed.append(prepacked(record))
        cids.append(record.cid)
    if not sync.dry_run:
        path.write_bytes(pickle.dumps(signed))
        path.with_suffix(".cids").write_text("".join(cids))
    return checked


def signed_part(path: Path) -> list[Assertion]:
    """What `sign_part` has left for `Log.append`."""
    signed: list[Assertion] = pickle.loads(path.read_bytes())
    return signed


def sign_version(worker: Worker, sync: Sync, plan: Plan, issued: int) -> list[Assertion]:
    """The assertions that close a sync, the commit last. There are none if nothing differs."""
    header = Header(sync.source, sync.domain, "", issued, dataset=sync.iri)
    signed, previous = [], plan.previous
    if plan.description:
        files = [sync.folder / KEPT, *(part.with_suffix(".cids") for part in plan.parts)]
        root = _root(worker, plan, (cid for file in files for cid in _cids_in(file)))
        fields = {name: getattr(plan.description, name) for name in Description.__struct_fields__}
        if previous and is_unchanged(plan) and previous.version.root == root:
            return []
        fields |= {name: plan.counts[name] for name in ("added", "changed", "removed")}
        version = Version(
            name=sync.name, number=plan.number, records=plan.records, root=root, **fields
        )
        own = replace(
            header, nonce=new_nonce(), kind=VERSION_KIND, revision_of=previous and previous.cid
        )
        signed.append(seal(worker.identity, own, version.content()))
    cid = signed[0].cid if signed else None
    parent = plan.parent if cid else None
    start = of_time(FIRST_SYNC, plan.start if parent else issued)
    notices = [
        _notice(worker, header, old, cid, start) for old in plan.old_versions if old != parent
    ]
    if parent and plan.base:
        link = of_time(PARENT_SYNC, plan.base.committed)
        notices.append(_notice(worker, header, parent, cid, [*start, *link]))
    return [*notices, *signed, _notice(worker, header, NOTHING, cid, start)]


def _root(worker: Worker, plan: Plan, cids: Iterator[str]) -> str:
    if plan.replaced is None or plan.previous is None:
        return root_of(cids)
    from factmesh.datasets.cache.key_order import tree_of  # noqa: PLC0415 (It loads NumPy.)

    return tree_of(worker, plan.previous).root_with([*cids], plan.replaced)


def is_unchanged(plan: Plan) -> bool:
    """Whether the records in the log, and their description, are those of the current version."""
    if not (plan.base and plan.previous and plan.description) or plan.parts:
        return False
    old, new = asdict(plan.previous.version), asdict(plan.description)
    is_whole = plan.base.latest == plan.base.committed and plan.old_versions == [plan.previous.cid]
    return is_whole and all(old[name] == new[name] for name in Description.__struct_fields__)


def _cids_in(path: Path) -> Iterator[str]:
    with path.open() as file:
        yield from iter(partial(file.read, CID_BYTES), "")


def _graph_of(change: PendingChange) -> list[Quad]:
    content, iri = change.content or [], f"<{ROW}{change.fingerprint[:16].hex()}>"
    return [
        (iri if s == SELF else s, p, iri if o == SELF else o, g)
        for s, p, o, g in (quads.split(content) if isinstance(content, str) else content)
    ]


def _notice(
    worker: Worker,
    header: Header,
    target: str | None,
    new: str | None,
    noted: Sequence[Annotation] = (),
) -> Assertion:
    own = replace(header, nonce=new_nonce(), retracts=target, replaced_by=new)
    return seal(worker.identity, own, (), noted)

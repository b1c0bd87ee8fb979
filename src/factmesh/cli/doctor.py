"""The checks of `factmesh doctor`. They change nothing, and need no running daemon."""

import ctypes
import shutil
import socket
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Literal

import trio
from cryptography import x509
from msgspec import Struct

from factmesh.client import Client
from factmesh.cluster.membership import Membership
from factmesh.config import hosts
from factmesh.config.home import Home
from factmesh.config.limits import MIB
from factmesh.errors import FactmeshError, Unavailable
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.ndn.settings import RECEIVER_HOST
from factmesh.node.listeners import bind, load_certificate
from factmesh.node.settings import load_settings
from factmesh.p2p.multiaddrs import Address
from factmesh.store import connect
from factmesh.store.inspection import Inspection
from factmesh.store.sqlite.database import LOG_FORMAT, disk_is_low, stored_version

State = Literal["ok", "warning", "fault"]
_Findings = Iterator[tuple[State, str]]

_LOW_SPACE = 1024 * MIB
_RENEWAL = timedelta(days=14)
_SKEW = 60 * times.SECOND
_ANSWER_SECONDS = 10
_OTHER = {"publisher": "subscriber", "subscriber": "publisher"}
_ERASURE_WAITS = {
    "waiting": "that need approval",
    "held": "on hold",
    "deleting": "that wait for a scrub, a member or recovery",
}
_TIME_ERROR = 5  # What adjtimex(2) returns while nothing keeps the clock right.


class Diagnosis(Struct):
    """The result of one check."""

    subject: str
    state: State
    detail: str


def examine(home: Home) -> list[Diagnosis]:
    if not home.keys.exists():
        home.read_token()  # This raises an error that says how to make a site.
    socket.setdefaulttimeout(_ANSWER_SECONDS)  # A daemon that hangs must not hang us.
    checks: list[Callable[[Home], _Findings]] = [_settings, _permissions, _keys, _disk, _format]
    checks += [_clock, _ports, _tls, _cluster, _peers, _work, _purges, _ndn, _ipfs]
    findings: list[Diagnosis] = []
    for check in checks:
        subject = check.__name__[1:]
        try:
            for state, detail in check(home):
                findings.append(Diagnosis(subject, state, detail))
        except (FactmeshError, OSError, sqlite3.Error) as error:
            if all(finding.detail != str(error) for finding in findings):
                findings.append(Diagnosis(subject, "fault", str(error)))
    return findings


def _settings(home: Home) -> _Findings:
    load_settings(home.settings)
    yield "ok", f"{home.settings} is valid."


def _permissions(home: Home) -> _Findings:
    owner, faults = home.path.stat().st_uid, []
    private = [home.keys, *home.keys.iterdir(), home.data, *home.data.glob("log.sqlite*")]
    for path in (home.path, home.settings, *private):
        if not path.exists():
            continue
        status = path.stat()
        if status.st_mode & (0o077 if path in private else 0o022):
            faults.append(f"Other users have access to {path}. Run: chmod go= {path}")
        if status.st_uid != owner:
            faults.append(f"{path} is another user's. Run: chown {owner} {path}")
    yield from (("fault", fault) for fault in faults)
    if not faults:
        yield "ok", "Keys and data are for their owner alone."


def _keys(home: Home) -> _Findings:
    site = Keyring.load(home).identity.site
    home.read_token()
    yield "ok", f"The site is {site}."
    if (path := home.keys / "next.key").exists():
        yield "warning", f"Whoever steals {path} can take over the site. Keep it offline."


def _disk(home: Home) -> _Findings:
    free = shutil.disk_usage(folder := home.data if home.data.exists() else home.path).free
    space = f"{free // MIB:,} MiB are free."
    if disk_is_low(folder):
        yield "fault", f"{space} The site takes no more assertions or files. Free some space."
    else:
        yield ("warning", f"{space} Free some space.") if free < _LOW_SPACE else ("ok", space)


def _format(home: Home) -> _Findings:
    if home.log.exists() and 0 < (version := stored_version(home.log)) < LOG_FORMAT.version:
        yield (
            "warning",
            f"The log has format version {version}, and is migrated when this version of factmesh "
            "starts. Take a backup first.",
        )


def _clock(home: Home) -> _Findings:
    # With every field zero, the call only reads.
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(512)) in (_TIME_ERROR, -1):
        yield "warning", "The clock is not synchronised. Run: timedatectl set-ntp true"
    else:
        yield "ok", "The clock is synchronised."
    if not home.log.exists():
        return
    with closing(connect(home.log)) as db:
        ahead = Inspection(db).issued_after(times.now() + _SKEW)
    for source, issued in ahead:
        when = times.write(issued)
        if source == Keyring.load(home).identity.site:
            yield (
                "fault",
                f"This site has signed at {when}. Its clock was fast then, or is slow now.",
            )
        else:
            yield "warning", f"{source} has signed at {when}. Its clock is fast, or ours is slow."


def _ports(home: Home) -> _Findings:
    settings = load_settings(home.settings)
    if home.api_url():
        with Client(home.path) as client:
            status = client.status()
        yield "ok", f"The API answers at {status.api}."
        if status.address:
            yield "ok", f"Partners connect at {status.address}."
        else:
            yield "ok", "The site does not listen for partners, and does all the dialling."
        return
    if delay := home.delay():
        yield "fault", delay
        return
    yield "warning", "The daemon is not running, so peers are not checked. Start it: factmesh run"
    for address in map(Address.read, settings.peers.listen):
        yield _is_free(address.host, address.port, "peers.listen", "partners")
    bind(settings.api).close()
    yield "ok", f"{settings.api.listen} is free for the API."


def _ndn(home: Home) -> _Findings:
    if not (settings := load_settings(home.settings).ndn).enabled:
        return
    if not home.api_url():
        if settings.receiver:
            yield _is_free(RECEIVER_HOST, settings.port, "ndn.port", "senders")
        if not settings.forwarder:
            yield _is_free(*settings.host_and_port(), "ndn.listen", "readers")
        return
    with Client(home.path) as client:
        status = client.ndn_status()
    if status.error:
        yield "fault", status.error
    else:
        yield "ok", f"Readers connect at {status.addresses[0]}."
    for grant in status.grants:
        if grant.state == "held":
            yield "warning", f"The grant for {grant.reader} is disabled. Grant it again."
        elif grant.error and grant.state == "active":
            yield "warning", f"The grant for {grant.reader}: {grant.error}"


def _ipfs(home: Home) -> _Findings:
    ipfs = (settings := load_settings(home.settings)).ipfs
    if ipfs.kubo or ipfs.peers or ipfs.gateways or ipfs.resolvers or set(ipfs.routers) - {"auto"}:
        from factmesh.cli.ipfs_checks import try_sources  # noqa: PLC0415

        for source, failure in trio.run(try_sources, settings, _ANSWER_SECONDS).items():
            yield ("warning", f"{source}: {failure}") if failure else ("ok", f"{source} answers.")


def _is_free(host: str, port: int, setting: str, whom: str) -> tuple[State, str]:
    try:
        hosts.listen(host, port, setting).close()
    except Unavailable as error:
        return "fault", str(error)
    return "ok", f"{hosts.written(host, port)} is free for {whom}."


def _tls(home: Home) -> _Findings:
    if not (api := load_settings(home.settings).api).tls_certificate:
        return
    load_certificate(home, api)
    pem = (home.path / api.tls_certificate).read_bytes()
    until = x509.load_pem_x509_certificates(pem)[0].not_valid_after_utc
    left = until - datetime.now(UTC)
    state: State = "fault" if left < timedelta() else "warning" if left < _RENEWAL else "ok"
    advice = " Renew it and reload." * (state != "ok")
    yield state, f"The certificate is valid until {until:%Y-%m-%d}.{advice}"


def _cluster(home: Home) -> _Findings:
    if not (home.api_url() and Membership.load(home)):
        return
    with Client(home.path) as client:
        cluster = client.cluster()
    if cluster.reason:
        yield "fault", f"Reads and writes are refused. {cluster.reason}"
        return
    for member in cluster.members:
        yield (
            "ok" if member.state == "up" else "warning",
            f"The member {member.name} is {member.state}.",
        )


def _peers(home: Home) -> _Findings:
    if not home.api_url():
        return
    with Client(home.path) as client:
        active = [contract for contract in client.contracts() if contract.state == "active"]
    if not active:
        yield "ok", "No contract is active."
    for contract in active:
        partner = f"the {_OTHER[contract.role]} {contract.partner}"
        link = "is connected" if contract.connected else "is not connected"
        lag = f", {contract.lag:,} behind" if contract.lag else ""
        error = f" Last error: {contract.last_error}" if contract.last_error else ""
        state: State = "ok" if contract.connected and not error else "warning"
        yield state, f"Contract {contract.id[:8]}: {partner} {link}{lag}.{error}"


def _purges(home: Home) -> _Findings:
    if not home.api_url():
        return
    with Client(home.path) as client:
        requests, unconfirmed = client.erasures(), client.unconfirmed_purges()
    waits = Counter(
        "in their grace period" if request.due else _ERASURE_WAITS[request.state]
        for request in requests
    )
    for what, count in waits.items():
        yield "warning", f"Erasure requests {what}: {count:,}. See `factmesh erasure list`."
    if count := len(unconfirmed):
        yield (
            "warning",
            f"Purges that a holder has not confirmed: {count:,}. See `factmesh purge --status`.",
        )


def _work(home: Home) -> _Findings:
    if not home.api_url():
        return
    with Client(home.path) as client:
        if count := client.status().suspended:
            yield "warning", f"{count:,} messages are suspended. See `factmesh suspended list`."
        for pipeline in client.pipelines():
            if pipeline.state == "paused":
                yield (
                    "warning",
                    f"{pipeline.name} in {pipeline.domain} is paused: {pipeline.last_error}",
                )
        if disabled := " ".join(token.name for token in client.tokens() if token.held):
            yield (
                "warning",
                f"Restored tokens are disabled. Enable with: factmesh token confirm {disabled}",
            )
        recovery = client.recovery()
        left = recovery.held_domains or recovery.awaited or recovery.forked_datasets
        if recovery.key_outdated or left or recovery.restored_records or recovery.lost_views:
            state: State = "fault" if recovery.key_outdated else "warning"
            yield state, "A restore is not finished. See `factmesh recovery`."

"""Creates, joins and leaves a cluster, and writes the join file that new members need."""

from pathlib import Path

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from factmesh.cluster.commit_order import CommitId
from factmesh.cluster.heartbeats import Bucket, Heartbeat, MemberList
from factmesh.cluster.journal import Journal
from factmesh.cluster.membership import Membership, member_name, path_of
from factmesh.cluster.nats import LostStream, NoQuorum, bus_for
from factmesh.cluster.replica import tip_of
from factmesh.cluster.settings import FILES, nats_urls
from factmesh.cluster.stream import Stream
from factmesh.config.home import Home, read_secret, write_private
from factmesh.errors import BadRequest, Conflict, Refused, Unavailable
from factmesh.formats import times
from factmesh.keys import Keyring
from factmesh.node.init import new_settings
from factmesh.node.settings import Settings, commented, load_settings
from factmesh.node.version import VERSION

_KEYS = ("site.key", "history", "transport.key", "api.token")
_CONNECT_SECONDS = 10


class _JoinFile(Struct, frozen=True):
    factmesh_join_file: int
    membership: Membership
    settings: Settings
    files: dict[str, str]
    """The contents of keys/: the site's keys except next.key, and files that settings name."""


async def create(
    home: Home, nats: tuple[str, ...], name: str | None, replicas: int | None
) -> bytes:
    """Create a cluster and return its join file. The site becomes a member at its next start."""
    if Membership.load(home):
        raise Conflict(
            "This site is a member already. `factmesh cluster invite` prints a join file."
        )
    settings = load_settings(home.settings)
    if not (urls := nats_urls(nats) or nats_urls(settings.cluster.nats)):
        raise BadRequest("Name the NATS servers: --nats nats://HOST:4222,nats://HOST:4222,…")
    if settings.cluster.nats and set(urls) != set(nats_urls(settings.cluster.nats)):
        raise Conflict(f"cluster.nats in {home.settings} names other servers. Give only one list.")
    membership = Membership.found(urls, name)
    invitation = _invitation(home, membership, settings)
    bus, failure = bus_for(home, membership, settings.cluster), None
    async with bus.connect(_CONNECT_SECONDS):
        replicas = replicas or bus.default_replicas
        try:
            await Stream(bus).create(replicas)
            await Bucket(bus).create(replicas)
        except NoQuorum as error:
            failure = error
    if failure:
        raise Unavailable(
            f"The cluster was not made. {failure} deploy/nats has settings that work."
        )
    membership.save(home)
    return invitation


def invite(home: Home) -> bytes:
    return _invitation(home, _membership(home), load_settings(home.settings))


def leave(home: Home) -> None:
    """Make this member a stand-alone site from its next start, with the data that it has."""
    _check_has_log(home)
    path_of(home).unlink()


async def leave_offline(home: Home) -> None:
    """Leave while the daemon is stopped, unless others are running or have newer writes."""
    _check_has_log(home)
    membership, settings = _membership(home), load_settings(home.settings)
    bus, limits = bus_for(home, membership, settings.cluster), settings.limits
    journal = Journal(bus, limits)
    members = MemberList(bus, lambda: Heartbeat(membership.member, VERSION), limits)
    running, outage = [], None
    async with bus.connect(_CONNECT_SECONDS):
        try:
            await journal.poll()
            await members.read()
            if members.alive:  # A dead member seems alive until its lease has run out.
                await trio.sleep(limits.lease_seconds)
                await members.read()
            running = sorted(members.alive)
        except NoQuorum as error:
            outage = error
    check_answered(outage)
    check_alone(running)
    if journal.last > (tip_of(home.log, membership.cluster) or CommitId()).sequence:
        raise Conflict(
            f"The cluster has writes that this member lacks. Start it with {home.command('run')}, "
            "and leave while it runs. --force leaves without them."
        )
    leave(home)


def check_answered(outage: Exception | None) -> None:
    """Refuse to leave while NATS may hold writes that this member lacks."""
    if isinstance(outage, NoQuorum) and not isinstance(outage, LostStream):
        raise Conflict(
            f"Other members may be running, or have newer writes. {outage} Try again when NATS "
            "answers. If it never will, stop all members and give --force on the most advanced."
        )


def check_alone(running: list[str]) -> None:
    if running:
        raise Conflict(
            f"Two sites would have one id. Stop {', '.join(running)} first. To take just this "
            "member out, stop it and run `factmesh cluster forget` on another."
        )


def _check_has_log(home: Home) -> None:
    if _membership(home).lacks_log(home):
        raise Conflict(
            "This member has yet to copy the log, and would be an empty site with the same id. "
            f"Delete {home.path} instead."
        )


def _membership(home: Home) -> Membership:
    if (membership := Membership.load(home)) is None:
        raise Refused(NO_CLUSTER)
    return membership


NO_CLUSTER = "This site is on one machine. `factmesh cluster create` makes it a cluster."


def _invitation(home: Home, membership: Membership, settings: Settings) -> bytes:
    files = {name: read_secret(home.keys / name) + "\n" for name in _KEYS if name != "history"}
    files["history"] = (home.keys / "history").read_text()

    def include(text: str, name: str) -> str:
        if not text:
            return ""
        files[name] = (home.path / text).read_text("utf-8-sig")
        return f"{home.keys.name}/{name}"

    paths = {key: include(getattr(settings.cluster, key), f"nats.{key}") for key in FILES}
    schedule = tuple(
        replace(crawl, shapes=include(crawl.shapes, f"shapes-{number}{Path(crawl.shapes).suffix}"))
        for number, crawl in enumerate(settings.crawl.schedule)
    )
    shared = Settings(
        peers=replace(Settings().peers, local=settings.peers.local),
        fetch=settings.fetch,
        ipfs=replace(settings.ipfs, kubo="", pin=False),
        crawl=replace(settings.crawl, schedule=schedule),
        cluster=replace(settings.cluster, domains=(), **paths),
        limits=settings.limits,
    )
    template = replace(membership, member="", founding=False, joined=0)
    return msgspec.json.encode(_JoinFile(1, template, shared, files)) + b"\n"


def join(
    home: Home,
    data: bytes,
    name: str | None,
    listen: str | None,
    api: str | None,
    domains: tuple[str, ...],
) -> Membership:
    try:
        join_file = msgspec.json.decode(data.decode("utf-8-sig"), type=_JoinFile)
        if set(_KEYS) - join_file.files.keys() or any("/" in name for name in join_file.files):
            raise ValueError
    except ValueError:
        raise Refused(
            "That is not a complete join file, as `factmesh cluster create` or `invite` prints it "
            "in this version."
        ) from None
    if any(path.exists() for path in (home.keys, home.log, home.settings)):
        raise Conflict(f"{home.path} holds a site already. A member needs an empty home.")
    membership = replace(join_file.membership, member=member_name(name), joined=times.now())
    own = new_settings(join_file.settings.peers.local, listen, api)
    try:
        cluster = replace(join_file.settings.cluster, domains=domains)
    except ValueError as error:
        raise BadRequest(f"{error}.") from None
    home.path.mkdir(0o700, parents=True, exist_ok=True)
    with home.lock():
        settings = replace(join_file.settings, api=own.api, peers=own.peers, cluster=cluster)
        write_private(home.settings, commented(settings))
        files = {**join_file.files, path_of(home).name: msgspec.json.encode(membership).decode()}
        Keyring.install(home, files)
    return membership

"""The frames that two sites exchange: MessagePack maps, each behind its length in four bytes."""

from typing import Annotated

import msgspec
import zstandard
from msgspec import Meta, Struct

from factmesh.errors import Refused
from factmesh.federation.checkpoints.statements import RunState, ShownRun
from factmesh.federation.contracts.cursor import Count, FeedCursor
from factmesh.federation.erasure.report import SiteHolding
from factmesh.keys import Statement

PROTOCOL = "/factmesh/sync/1"
LENGTH_BYTES = 4
COMPRESSED = 1 << 31
"""Set in a frame's length if the frame is compressed, which needs the receiver's feature ZSTD."""
ZSTD = "zstd"
ERASURE = "erasure"
"""The feature of a site that understands `Inquiry` and `Reports`."""
ABOUT = "about"
"""The feature of a site that reads the frame `About`."""
CHECKPOINTS = "checkpoints"
DATASETS = "datasets"
"""The feature of a site that judges a dataset's version by what its records use."""

CONTROL_BYTES = 256 << 10
"""The largest frame other than a batch, and so the most that a public subscriber can send."""
BATCH_BYTES = 2 << 20
"""A batch ends with the assertion that takes it past this size."""
BATCH_SLACK_BYTES = 16 << 20
"""What a batch may hold beside its last assertion and that assertion's attachments."""
WINDOW = 4
"""The batches that may be unacknowledged in one session."""
PING_SECONDS = 5
MOST_WANTED = 256

Tally = Annotated[int, Meta(ge=0, le=1 << 24)]
Text = Annotated[str, Meta(max_length=1000)]


class Certificate(Struct, frozen=True):
    """A site's statement that the libp2p peer `peer` acts for it towards the peer `audience`.

    Naming the audience makes a certificate useless to whoever has stolen only a transport key.
    """

    peer: str
    audience: str


class _Frame(Struct, frozen=True, tag_field="frame", tag=str.lower, omit_defaults=True):
    pass


class Hello(_Frame, frozen=True):
    """The first frame from each side: its identity, addresses and size limit."""

    certificate: Statement
    addresses: Annotated[tuple[Text, ...], Meta(max_length=64)]
    run: bytes
    """Differs each time that the daemon starts or changes its key."""
    largest: Count
    """The size of the largest assertion, with its attachments, that the sender takes."""
    credential: Statement | None = None
    """An offer that the other site made to the sender, in case the other site has lost it."""
    wants: tuple[Text | None, Text] | None = None
    """The source and name of a public domain. The answer is `PublicOffer`, and the stream ends.

    An empty name asks for `About` instead.
    """
    yours: bytes = b""
    """The key history that the sender knows of the other site, which a restore may have undone."""
    features: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()
    """What the sender understands beyond the first version of the protocol."""


class PublicOffer(_Frame, frozen=True, tag="offered"):
    """The answer to a `Hello` that wants a public domain."""

    offer: Statement
    profile: Statement | None = None


class About(_Frame, frozen=True):
    """The sender's listing for the receiver, its profile, and those of sources that it forwards."""

    listing: Statement
    profile: Statement | None = None
    forwarded: Annotated[tuple[Statement, ...], Meta(max_length=1024)] = ()


class Totals(Struct, frozen=True, array_like=True):
    """What a subscriber has stored and refused under a contract, and the last reason to refuse.

    The publisher takes them over, so its counts recover from a lost `Ack` or a restore.
    """

    stored: Count
    refused: Count
    refusal: Text | None
    withheld: Count = 0
    expired: Count = 0


class Subscribe(_Frame, frozen=True):
    """A request to serve a contract from the feed cursor `mark`."""

    offer: Statement
    acceptance: Statement
    mark: FeedCursor
    ending: Statement | None = None
    totals: Totals | None = None
    run: ShownRun | None = None


class End(_Frame, frozen=True):
    """Either party's signed ending of a contract."""

    contract: Text
    ending: Statement


class Batch(_Frame, frozen=True):
    """Assertions under a contract, with the feed cursor that follows them."""

    contract: Text
    mark: FeedCursor
    copies: list[tuple[bytes, Tally]] = []
    """Each assertion's file, and the number of its chain from 1, or 0 if it needs none.

    An empty file stands for the one before it, which has more than one chain.
    """
    chains: list[tuple[Statement, ...]] = []
    objects: list[bytes] = []
    histories: list[bytes] = []
    oversized: list[Text] = []
    """The CIDs of assertions that were left out as larger than the subscriber takes."""
    behind: Count = 0
    run: RunState | None = None


class Ack(_Frame, frozen=True):
    """Confirmation that a batch is on disk, with counts and the last reason for a refusal."""

    contract: Text
    mark: FeedCursor
    stored: Tally = 0
    refused: Tally = 0
    refusal: Text | None = None
    totals: Totals | None = None


class CheckpointOffered(_Frame, frozen=True, tag="checkpoint"):
    """The publisher's signed checkpoint, for the subscriber to countersign."""

    contract: Text
    checkpoint: Statement


class CheckpointReply(_Frame, frozen=True, tag="countersign"):
    """The countersignature of the last checkpoint, or the reason to dispute it."""

    contract: Text
    countersignature: Statement | None = None
    reason: Text | None = None


class Recall(_Frame, frozen=True):
    """A restored site's request for its own notices, and its assertions issued from `since`."""

    after: Count = 0
    since: Count | None = None


class Want(_Frame, frozen=True):
    """A request for assertions that are damaged here, or that a restore has lost."""

    cids: Annotated[tuple[Text, ...], Meta(max_length=MOST_WANTED)]


class Copies(_Frame, frozen=True):
    """The answer to a `Recall` or a `Want`."""

    files: list[bytes] = []
    objects: list[bytes] = []
    more: Count = 0
    """0 on the last page. Else the `after` of the next `Recall`, or how many CIDs were handled."""
    omitted: list[Text] | None = None
    """For a `Recall` with `since`: the CIDs of what may be derived and is not among the files.

    None if the sender cannot say, because it has been restored since.
    """


class Inquiry(_Frame, frozen=True):
    """A publisher's request for the erasure reports on these holdings, and for each later one."""

    holdings: Annotated[tuple[SiteHolding, ...], Meta(max_length=MOST_WANTED)]
    restored: Count = 0
    """The time of a restore, to ask also for the purge notices that it may have lost."""


class Reports(_Frame, frozen=True):
    """Signed erasure reports: the subscriber's own, and those of the sites after it."""

    statements: Annotated[tuple[Statement, ...], Meta(max_length=1024)]
    notices: Annotated[tuple[bytes, ...], Meta(max_length=1024)] = ()
    """Purge notices that go back to a restored site."""


class Decline(_Frame, frozen=True):
    """The refusal of a `Subscribe` or, with no contract, of a `Hello`."""

    reason: Text
    contract: Text | None = None
    yours: bytes = b""
    """To a `Hello` under a retired key: the key history that the sender knows."""


class Ping(_Frame, frozen=True):
    """A keep-alive frame."""


Frame = (
    Hello
    | PublicOffer
    | About
    | Subscribe
    | End
    | Batch
    | Ack
    | CheckpointOffered
    | CheckpointReply
    | Recall
    | Want
    | Copies
    | Inquiry
    | Reports
    | Decline
    | Ping
)

_decode = msgspec.msgpack.Decoder(Frame).decode


def encode(frame: Frame) -> bytes:
    data = msgspec.msgpack.encode(frame)
    return len(data).to_bytes(LENGTH_BYTES) + data


def encode_compressed(frame: Frame) -> bytes:
    data = zstandard.compress(msgspec.msgpack.encode(frame), 1)
    return (COMPRESSED | len(data)).to_bytes(LENGTH_BYTES) + data


def decompress(data: bytes | bytearray, largest: int) -> bytes:
    """The frame that `encode_compressed` packed. It must state its size, and within `largest`."""
    try:
        if not 0 <= zstandard.frame_content_size(data) <= largest:
            raise Refused("The peer sent a compressed frame that is too long.")
        return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=False)
    except zstandard.ZstdError as error:
        raise Refused(f"The peer sent a frame that cannot be read: {error}.") from None


def decode(data: bytes | bytearray) -> Frame:
    try:
        frame: Frame = _decode(data)
    except (ValueError, RecursionError) as error:
        raise Refused(f"The peer sent a frame that cannot be read: {error}.") from None
    return frame

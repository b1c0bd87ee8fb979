"""Seeded damage to valid samples: to their bytes, and to the values that those stand for."""

import copy
import json
import re
from contextlib import suppress

import msgspec

from factmesh.assertion.quads import RDF, XSD

_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|<[^<>\s]*>|[\w.+:@-]+|\s+|.', re.DOTALL)
_PIECES = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#'(),-.:;<=>@[\\]_{|}\x7f\x80\x90\xc0\xc1\xff"),
    *(text.encode() for text in ("\ufeff", "\u2028", "\u00a0", "\x1c", "\x85", "٣", "²", "😀")),
    *(b"\xed\xa0\x80", rb"\ud800", rb"\u0000", rb"\U00110000", b"^^", b"<<", b">>", b"_:b0"),
    *(b"0", b"-0", b"1e999", b"1e-999", b"1e" + b"9" * 30, b"9" * 30, b"9" * 5000, b"nan", b"inf"),
    *(b"null", b"true", b"[]", b"{}", b'""', b"[" * 3000, b'{"a":' * 3000, b"\x91" * 3000),
    *(b"\xdd\xff\xff\xff\xff", b"\xdf\x7f\xff\xff\xff", b"\xc6\xff\xff\xff\xff", b"\xff" * 9),
    *(b"0000-01-01T00:00:00Z", b"9999-12-31T23:59:59-23:59", b"24:00", b"sep=;\n", b"Total"),
]
_WORDS = """@context @id @type @value @language @direction @graph @list @set @reverse @index
    @included @nest @base @vocab @container @prefix @protected @propagate @version
    @json @none @import @x $ref $schema $id pattern time date value id a:p _:b"""
_KEYS = [*_WORDS.split(), "", "\ud800", "ex", "ex:", "authToken", "message"]
_VALUES = [
    *_KEYS,
    *(None, True, False, 0, -1, 1.1, -0.0, 1e308, 1 << 31, (1 << 63) - 1, -(1 << 63), 1 << 63),
    *("\0", " ", "#", "../..", "//", "http://[", "a:b c", "é" * 1100, "en", "ltr", "(", "12:30"),
    *("0001-01-01T00:00:00+23:59", "2027-02-30", "1e99", f"{XSD}double", f"{RDF}JSON"),
    *([], {}, [[]], [None], [{}], {"@list": []}, {"@value": None}, {"@id": None}, {"@set": [1]}),
]


def in_bytes(rng, data):
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        by_token = rng.random() < 0.6
        parts = _TOKEN.findall(data) if by_token else [data[n : n + 1] for n in range(len(data))]
        at, other = rng.randint(0, len(parts)), rng.randint(0, len(parts))
        span = rng.choice((0, 1, 1, 1, 2, 8))
        match rng.randrange(8):
            case 0:
                del parts[at:]
            case 1:
                parts[at : at + span] = []
            case 2:
                parts[at : at + span] = parts[other : other + max(span, 1)]
            case 3:
                parts[at:at] = parts[at : at + span] * rng.choice((1, 2, 50))
            case 4:
                parts[at : at + 1] = [rng.randbytes(1)]
            case _:
                parts[at : at + span] = [rng.choice(_PIECES)]
        data = b"".join(parts)[:20_000]
    return data


def in_value(rng, value):
    """Of what JSON or MessagePack has decoded, so that the damage gets past the syntax."""
    root = [copy.deepcopy(value)]
    for _ in range(rng.choice((1, 1, 2, 4))):
        places = list(_places(root))
        (holder, key), (other, other_key) = rng.choice(places), rng.choice(places)
        old, new = holder[key], rng.choice(_VALUES) if rng.random() < 0.8 else other[other_key]
        new = copy.deepcopy(new)
        match rng.randrange(7):
            case 0 if holder is not root:
                del holder[key]
            case 1:
                holder[key] = rng.choice(([old], [old, new], {rng.choice(_KEYS): old}))
            case 2 | 3 if isinstance(holder, dict):
                holder[rng.choice(_KEYS)] = holder.pop(key) if rng.random() < 0.5 else new
            case 4 | 5 if isinstance(old, bytes):
                holder[key] = in_bytes(rng, old)
            case 4 if isinstance(old, str):
                holder[key] = in_bytes(rng, old.encode(errors="replace")).decode(errors="replace")
            case _:
                holder[key] = new
    return root[0]


def dumped(*values):
    return [json.dumps(value).encode() for value in values]


def in_json(rng, data):
    if rng.random() < 0.25:
        return in_bytes(rng, data)
    return json.dumps(in_value(rng, json.loads(data))).encode()


def in_msgpack(rng, data):
    if rng.random() < 0.75:
        with suppress(UnicodeEncodeError):
            return msgspec.msgpack.encode(in_value(rng, msgspec.msgpack.decode(data)))
    return in_bytes(rng, data)


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])

import h11
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from factmesh.node.server.parser import HEAD_BYTES, MOST_HEADERS, RequestParser

GET = b"GET / HTTP/1.1\r\nHost: a\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: a\r\n"
UPGRADE = [("Connection", "Upgrade, HTTP2-Settings"), ("Upgrade", "h2c")]


def parsed(*pieces):
    parser = RequestParser()
    for piece in pieces:
        parser.feed(piece)
    return parser


def contents(parser):
    return [
        (one.method, one.target, one.headers, b"".join(one.body), one.is_complete)
        for one in parser.requests
    ]


def split(data, cuts):
    places = sorted({0, len(data), *(cut % (len(data) + 1) for cut in cuts)})
    return [data[start:end] for start, end in zip(places, places[1:], strict=False)]  # noqa: RUF007


@st.composite
def requests(draw):
    """A request as h11 writes it, and what it holds. Its body may look like another request."""
    method = draw(st.sampled_from(["GET", "POST", "PUT", "DELETE", "HEAD"]))
    target = b"/" + draw(st.text("az09/?&=%.:", max_size=20)).encode()
    value = st.text('a ,;:"\xe9', max_size=8).map(lambda text: text.strip().encode("latin-1"))
    headers = [("Host", "a"), *draw(st.lists(st.tuples(st.sampled_from(["A", "x-B"]), value)))]
    headers += draw(st.sampled_from([[], UPGRADE]))
    chunks = draw(st.lists(st.binary(min_size=1, max_size=30) | st.just(GET), max_size=3))
    trailers = []
    if draw(st.booleans()):
        headers.append(("Transfer-Encoding", "chunked"))
        trailers = draw(st.sampled_from([[], [("Authorization", "late")]]))
    elif chunks or draw(st.booleans()):
        headers.append(("Content-Length", str(sum(map(len, chunks)))))
    head = h11.Request(method=method, target=target, headers=headers)
    events = [head, *map(h11.Data, chunks), h11.EndOfMessage(headers=trailers)]
    data = b"".join(map(h11.Connection(h11.CLIENT).send, events))
    return data, (method, target, list(head.headers), b"".join(chunks), True)


CUTS = st.lists(st.integers(0, 10_000), max_size=20) | st.just(range(2000))


@settings(deadline=None)
@given(st.lists(requests(), min_size=1, max_size=4), CUTS)
def test_pipelined_requests_are_read_whole_however_they_are_split(sent, cuts):
    parser = parsed(*split(b"".join(data for data, _ in sent), cuts))
    assert (contents(parser), parser.error) == ([expected for _, expected in sent], None)


@settings(deadline=None)
@given(requests(), st.integers(0, 10_000), st.binary(max_size=3), st.integers(0, 3), CUTS)
def test_damaged_input_has_one_reading_however_it_is_split(sent, at, inserted, removed, cuts):
    at %= len(sent[0])
    data = sent[0][:at] + inserted + sent[0][at + removed :] + GET
    whole, pieces = parsed(data), parsed(*split(data, cuts))
    assert (contents(whole), bool(whole.error)) == (contents(pieces), bool(pieces.error))


@pytest.mark.parametrize("upgrade", [b"", b"Connection: upgrade\r\nUpgrade: h2c\r\n"])
@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
        b"Content-Length: 0\r\nContent-Length: 1\r\n\r\n",
        b"Content-Length: 0, 0\r\n\r\n",
        b"Content-Length: +0\r\n\r\n",
        b"Content-Length: -1\r\n\r\n",
        b"Content-Length:\r\n\r\n",
        b"Content-Length: " + b"0" * 21 + b"\r\n\r\n",
        b"Content-Length : 0\r\n\r\n",
        b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding: identity\r\n\r\n",
        b"Transfer-Encoding:\r\n\r\n",
        b"Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1\nx\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1\r\nxy\r\n0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n0x0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n10000000000000000\r\n\r\n",
        b"A: b\r\n Content-Length: 0\r\n\r\n",
        b"A: b\nContent-Length: 0\r\n\r\n",
        b"A: b\rContent-Length: 0\r\n\r\n",
        b"A: \0\r\n\r\n",
        b"Host: b\r\n\r\n",
    ],
    ids=lambda rest: repr(rest[:60]),
)
def test_ambiguous_framing_is_refused_with_all_that_follows(upgrade, rest):
    parser = parsed(POST + upgrade + rest + GET, GET)
    assert parser.error.status == 400
    assert not any(request.is_complete for request in parser.requests)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", 400),
        (b"GET /\xc3\xa9 HTTP/1.1\r\nHost: a\r\n\r\n", 400),
        (b"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (b"\x16\x03\x01\x02\x00", 400),
        (b"GET / HTTP/2.0\r\nHost: a\r\n\r\n", 505),
        (POST + b"A: b\r\n" * MOST_HEADERS + b"\r\n", 431),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_other_bad_heads_are_refused(data, status):
    parser = parsed(data)
    assert (parser.error.status, contents(parser)) == (status, [])


@pytest.mark.parametrize(
    "start",
    [
        b"GET /",
        POST + b"A: ",
        POST + b"Transfer-Encoding: chunked\r\n\r\n1;",
        POST + b"Transfer-Encoding: chunked\r\n\r\n0\r\nTrailer: ",
    ],
)
def test_nothing_but_a_body_may_grow_without_limit(start):
    parser = parsed(start, *[b"a" * 65536] * (HEAD_BYTES // 65536 - 1))
    assert parser.error is None
    parser.feed(b"a" * 65537)
    assert parser.error.status == (414 if start == b"GET /" else 431)


@pytest.mark.parametrize(
    ("rest", "target"), [(b"", b"/"), (b"?q", b"/?q"), (b"/p/?q=http://c/", b"/p/?q=http://c/")]
)
def test_an_absolute_url_gives_the_path_and_overrules_host(rest, target):
    parser = parsed(b"GET HTTP://b:1%b HTTP/1.1\r\nHost: a\r\n\r\n" % rest)
    assert contents(parser) == [("GET", target, [(b"host", b"b:1")], b"", True)]

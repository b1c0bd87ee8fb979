"""Requests and responses as bytes. h11 is the reference for what a response holds."""

import h11
import pytest

from factmesh.errors import Refused
from factmesh.fetch.wire import request_bytes
from factmesh.formats.http import HEAD_BYTES, BadResponse, ResponseParser

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 4\r\n\r\nrain"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
FRAMED = [
    SIZED,
    b"HTTP/1.1 200\nA: b\nContent-Length: 4\n\nrain",
    OK + b"A: 1\r\na: 2\r\nB:\r\nC: \x01\xff \r\nD: b\r\n c\r\nContent-Length: 4 \r\n\r\nrain",
    CHUNKED + b"1;a=b\r\nr\r\n3 \r\nain\r\n0\r\nLocation: /trailer\r\n\r\n",
    b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 100 Continue\r\n\r\n" + SIZED,
    b"HTTP/1.1 304 Not Modified\r\nContent-Length: 4\r\n\r\n",
    b"HTTP/1.1 204 No Content\r\n\r\n",
    OK + b"Upgrade: h2\r\nConnection: Upgrade\r\nContent-Length: 4\r\n\r\nrain",
    OK + b"Connection: close\r\nContent-Length: 4\r\n\r\nrain",
    b"HTTP/1.0 404 Not Found\r\nContent-Length: 0\r\n\r\n",
]


def parsed(data, step=1 << 16):
    response = ResponseParser()
    for part in [*(data[at : at + step] for at in range(0, len(data), step)), b""]:
        if not response.is_complete:
            response.feed(part)
    return response.status, response.headers, b"".join(response.parts), response.keeps_alive


def by_h11(data):
    client, headers = h11.Connection(h11.CLIENT), {}
    client.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    client.send(h11.EndOfMessage())
    client.receive_data(data)
    client.receive_data(b"")
    while not isinstance(head := client.next_event(), h11.Response):
        pass
    body = b""
    while isinstance(event := client.next_event(), h11.Data):
        body += event.data
    for name, value in head.headers:
        headers.setdefault(name.decode(), []).append(value.decode("latin-1"))
    headers = {name: ", ".join(values) for name, values in headers.items()}
    return head.status_code, headers, body, client.their_state is h11.DONE


@pytest.mark.parametrize("step", [1, 7, 1000])
@pytest.mark.parametrize("data", FRAMED)
def test_a_response_is_read_as_h11_reads_it(data, step):
    assert parsed(data, step) == by_h11(data)


@pytest.mark.parametrize("data", FRAMED)
def test_no_start_of_a_response_is_taken_for_whole(data):
    for end in range(len(data)):
        with pytest.raises(BadResponse):
            parsed(data[:end])


@pytest.mark.parametrize(
    "data",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: h2c\r\nConnection: upgrade\r\n\r\n",
        OK + b"Content-Length: 4\r\nContent-Length: 2\r\n\r\nrain",
        OK + b"Content-Length: -4\r\n\r\nrain",
        OK + b"Content-Length : 5\r\n\r\nrain",
        OK + b"Content-Length: " + b"0" * 5000 + b"4\r\n\r\nrain",
        OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        CHUNKED + b"2\r\nrain\r\n0\r\n\r\n",
        OK + b"A: " + b"a" * HEAD_BYTES + b"\r\nContent-Length: 0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\n" * HEAD_BYTES + SIZED,
        CHUNKED + b"1;" + b"a" * 2 * HEAD_BYTES + b"\r\nr\r\n0\r\n\r\n",
    ],
    ids=lambda data: repr(data[:50]),
)
def test_an_ill_formed_or_endless_response_is_refused(data):
    with pytest.raises(BadResponse):
        parsed(data)


@pytest.mark.parametrize("surplus", [b"x", SIZED, OK + b"Location: /a\r\n"])
def test_bytes_after_a_response_are_dropped_with_the_connection(surplus):
    assert parsed(SIZED + surplus) == (200, {"content-length": "4"}, b"rain", False)


def test_an_interrupt_during_parsing_is_not_taken_for_a_bad_response():
    class Interrupted(ResponseParser):
        def on_body(self, data):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Interrupted().feed(SIZED)


def test_a_body_with_no_length_ends_with_the_connection():
    assert parsed(OK + b"\r\nuntil the end", 7) == (200, {}, b"until the end", False)


def test_chunks_override_a_length():
    both = OK + b"Content-Length: 2\r\nTransfer-Encoding: Chunked\r\n\r\n4\r\nrain\r\n0\r\n\r\n"
    assert parsed(both)[1:3] == ({"transfer-encoding": "Chunked"}, b"rain")


def test_a_header_that_was_received_can_be_sent():
    etag = parsed(OK + b'ETag: "a\0\xff"\r\n\r\n')[1]["etag"]
    assert request_bytes("/", {"A": etag}, None) == b'GET / HTTP/1.1\r\nA: "a \xff"\r\n\r\n'


def test_a_post_states_its_length():
    assert request_bytes("/a", {}, b"") == b"POST /a HTTP/1.1\r\nContent-Length: 0\r\n\r\n"


@pytest.mark.parametrize(
    ("path", "value"), [("/a b", ""), ("/\r\n", ""), ("/", "a\r\nB: c"), ("/", "a\n"), ("/", "\0")]
)
def test_no_value_adds_a_line_to_a_request(path, value):
    with pytest.raises(Refused, match="HTTP forbids"):
        request_bytes(path, {"A": value}, None)

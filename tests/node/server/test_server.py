"""The server on its own, under a small application, against other people's clients."""

import http.client
import shutil
import socket
import ssl
import subprocess
import threading
from contextlib import aclosing, closing
from functools import partial

import h11
import httpx
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from trio.testing import lockstep_stream_pair, memory_stream_pair, wait_all_tasks_blocked

from factmesh.node import server
from factmesh.node.server.connection import DISCARD_SECONDS, IDLE_SECONDS, ServerConnection
from tests.node.certificates import certify

SCOPE = {"type": "http", "scheme": "http"}
LARGE = bytes(range(256)) * 8192


async def application(scope, receive, send):
    async def parts(*each):
        for part in each:
            if part is None:
                raise RuntimeError("planned")
            yield part

    match scope["path"]:
        case "/echo":
            response = Response(await Request(scope, receive).body())
        case "/stream":
            async with aclosing(parts(b"a", b"", LARGE, b"z")) as body:
                await StreamingResponse(body)(scope, receive, send)
            return
        case "/cut":
            response = StreamingResponse(parts(b"a", None))
        case "/short":
            response = StreamingResponse(parts(b"a"), headers={"Content-Length": "2"})
        case "/split":
            response = Response(headers={"A": "b\r\nSet-Cookie: c"})
        case "/empty":
            response = Response(status_code=204)
        case _:
            response = Response(scope["path"].encode() + scope["query_string"], 404)
    await response(scope, receive, send)


@pytest.fixture(scope="module")
def address():
    listener, done = socket.create_server(("127.0.0.1", 0)), threading.Event()
    host, port = listener.getsockname()
    until = partial(trio.to_thread.run_sync, done.wait)
    serve = partial(
        server.serve, application, {listener: None}, until, stall_seconds=60, stop_seconds=60
    )
    (thread := threading.Thread(target=trio.run, args=(serve,))).start()
    yield f"{host}:{port}"
    done.set()
    thread.join()


def test_one_connection_carries_every_kind_of_request_and_reply(address):
    query = "q" * 200_000
    with closing(http.client.HTTPConnection(address, timeout=60)) as client:
        client.connect()
        first = client.sock
        for method, target, body, status, expected in [
            ("POST", "/echo", LARGE, 200, LARGE),
            ("POST", "/echo", iter([b"a", LARGE]), 200, b"a" + LARGE),
            ("GET", "/stream", None, 200, b"a" + LARGE + b"z"),
            ("HEAD", "/stream", None, 200, b""),
            ("HEAD", "/other", None, 404, b""),
            ("GET", "/empty", None, 204, b""),
            ("POST", "/unread", LARGE * 8, 404, b"/unread"),
            ("GET", f"/%C3%A9?{query}", None, 404, f"/é{query}".encode()),
        ]:
            client.request(method, target, body)
            reply = client.getresponse()
            assert (reply.status, reply.read(), client.sock) == (status, expected, first)
            assert reply.getheader("Date").endswith(" GMT")


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--http1.0"],
        ["--http2"],
        ["--http2", "-H", "Transfer-Encoding: chunked"],
        ["-H", "Expect: 100-continue", "--expect100-timeout", "600"],
    ],
    ids=" ".join,
)
def test_curl_is_understood(address, options):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")
    command = ["curl", "-qsSf", "--noproxy", "*", *options, "--data-binary", "@-"]
    urls = [f"http://{address}/{path}" for path in ("echo", "stream", "echo")]
    output = subprocess.check_output([*command, *urls], input=LARGE, timeout=100)
    assert output == LARGE + b"a" + LARGE + b"z" + LARGE


@pytest.mark.parametrize("path", ["cut", "short", "split"])
def test_a_faulty_reply_never_looks_whole(address, path, caplog):
    with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
        with pytest.raises(httpx.RemoteProtocolError):
            client.get(path)
        assert client.get("empty").status_code == 204
    assert "A request has failed" in caplog.text


def test_a_client_that_is_still_sending_is_told_what_is_malformed(address):
    with closing(http.client.HTTPConnection(address, timeout=60)) as client:
        client.request("POST", "/echo", LARGE * 8, {"Transfer-Encoding": "gzip"})
        reply = client.getresponse()
        assert (reply.status, reply.getheader("Connection")) == (400, "close")
        assert b"Transfer-Encoding: chunked" in reply.read()


def post(path, body, length=None):
    length = len(body) if length is None else length
    return b"POST %b HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%b" % (path, length, body)


def bodies(data):
    """The body of each reply in a connection's whole output, as h11 reads it."""
    client, found = h11.Connection(h11.CLIENT), []
    client.receive_data(data)
    while client.trailing_data[0]:
        client.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
        client.send(h11.EndOfMessage())
        head, *parts = iter(client.next_event, h11.EndOfMessage())
        assert isinstance(head, h11.Response)
        found.append(b"".join(part.data for part in parts))
        client.start_next_cycle()
    return found


@settings(deadline=None, max_examples=50)
@given(
    st.lists(st.tuples(st.sampled_from([b"/echo", b"/unread"]), st.binary()), min_size=1),
    st.integers(1, 300),
)
def test_pipelined_requests_are_answered_in_order_however_they_are_split(sent, step):
    async def exchange():
        ours, theirs = memory_stream_pair()
        data = b"".join(post(path, body) for path, body in sent)
        async with theirs, trio.open_nursery() as nursery:
            nursery.start_soon(ServerConnection(theirs, application, SCOPE).serve)
            for start in range(0, len(data), step):
                await ours.send_all(data[start : start + step])
            await ours.send_eof()
        return b"".join([part async for part in ours])

    expected = [body if path == b"/echo" else path for path, body in sent]
    assert bodies(trio.run(exchange)) == expected


@pytest.mark.parametrize(
    ("sent", "seconds"),
    [
        (b"", IDLE_SECONDS),
        (b"GET / HTTP/1.1\r\nHo", IDLE_SECONDS),
        (post(b"/echo", b"a"), IDLE_SECONDS),
        (post(b"/unread", b"a", 2), DISCARD_SECONDS),
        (b"nonsense\r\n", DISCARD_SECONDS),
    ],
)
async def test_a_silent_client_is_not_kept(autojump_clock, sent, seconds):
    ours, theirs = memory_stream_pair()
    await ours.send_all(sent)
    await ServerConnection(theirs, application, SCOPE).serve()
    assert trio.current_time() == seconds


@pytest.mark.parametrize("pipelined", [False, True])
async def test_input_is_read_only_as_it_is_used(nursery, pipelined):
    async def wait(scope, receive, send):
        await receive()
        await (receive if pipelined else trio.sleep_forever)()

    async def flood():
        await ours.send_all(post(b"/", b"", 0 if pipelined else 1 << 40))
        for sent[0] in range(1000):
            await ours.send_all(post(b"/", b""))

    (ours, theirs), sent = lockstep_stream_pair(), [None]
    nursery.start_soon(ServerConnection(theirs, wait, SCOPE).serve)
    nursery.start_soon(flood)
    await wait_all_tasks_blocked()
    assert sent == [1]


async def test_a_reply_is_made_only_as_it_is_read_and_ends_with_its_client():
    async def endless():
        while True:
            made.append(1)
            yield b"a"

    (ours, theirs), made = lockstep_stream_pair(), []
    async with aclosing(endless()) as parts, trio.open_nursery() as nursery:
        nursery.start_soon(ServerConnection(theirs, StreamingResponse(parts), SCOPE).serve)
        await ours.send_all(post(b"/", b""))
        await ours.receive_some()
        await wait_all_tasks_blocked()
        assert len(made) == 2
        await ours.aclose()


async def test_nothing_follows_a_write_that_was_cancelled_halfway():
    async def interrupted(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        with scope["writing"]:
            await send({"type": "http.response.body", "body": b"abc", "more_body": True})
        await send({"type": "http.response.body"})

    (ours, theirs), writing = lockstep_stream_pair(), trio.CancelScope()
    with trio.fail_after(IDLE_SECONDS / 2):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ServerConnection(theirs, interrupted, {"writing": writing}).serve)
            await ours.send_all(post(b"/", b""))
            assert await ours.receive_some(4) == b"HTTP"
            writing.cancel()


async def test_a_request_that_arrives_during_the_last_write_does_not_cut_it_off(nursery):
    ours, theirs = lockstep_stream_pair()
    nursery.start_soon(ServerConnection(theirs, StreamingResponse(letters()), SCOPE).serve)
    await ours.send_all(post(b"/", b""))
    assert (await ours.receive_some()).endswith(b"1\r\na\r\n")
    await wait_all_tasks_blocked()
    await ours.send_all(b"GET")
    await wait_all_tasks_blocked()
    assert await ours.receive_some() == b"0\r\n\r\n"


async def letters():
    yield b"a"


async def until_gone(scope, receive, send):
    """Like an event stream, it ends its reply in good order once the client has gone."""

    async def watch():
        while (await receive())["type"] != "http.disconnect":
            pass

    await send({"type": "http.response.start", "status": 200})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        await wait_all_tasks_blocked()
        await send({"type": "http.response.body", "body": b"a", "more_body": True})
    await send({"type": "http.response.body"})


async def test_head_of_an_endless_reply_ends_with_its_headers(autojump_clock):
    ours, theirs = memory_stream_pair()
    await ours.send_all(b"HEAD / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n")
    with trio.fail_after(1):
        await ServerConnection(theirs, until_gone, SCOPE).serve()
    assert (await ours.receive_some()).endswith(b"connection: close\r\n\r\n")


async def test_a_reply_that_ends_because_its_client_half_closes_does_not_look_whole():
    ours, theirs = memory_stream_pair()
    async with theirs, trio.open_nursery() as nursery:
        nursery.start_soon(ServerConnection(theirs, until_gone, SCOPE).serve)
        await ours.send_all(post(b"/", b""))
        assert (await ours.receive_some()).endswith(b"1\r\na\r\n")
        await ours.send_eof()
    assert await ours.receive_some() == b""


async def test_only_a_whole_reply_is_followed_by_the_closure_alert_of_tls(tmp_path, nursery):
    async def fetch(request):
        trusting = ssl.create_default_context(cafile=certificate)
        async with await trio.open_ssl_over_tcp_stream(host, port, ssl_context=trusting) as client:
            await client.send_all(request + b" HTTP/1.0\r\n\r\n")
            return b"".join([part async for part in client]).partition(b"\r\n\r\n")[2]

    certificate, tls = certify(tmp_path), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, tmp_path / "key.pem")
    listener = socket.create_server(("127.0.0.1", 0))
    host, port = listener.getsockname()
    serve = partial(server.serve, stall_seconds=60, stop_seconds=60)
    nursery.start_soon(serve, application, {listener: tls}, trio.sleep_forever)
    assert await fetch(b"GET /stream") == b"a" + LARGE + b"z"
    assert await fetch(b"HEAD /stream") == b""
    with pytest.raises(trio.BrokenResourceError):
        await fetch(b"GET /cut")


async def test_stopping_closes_idle_connections_and_lets_open_requests_end():
    listener, stop = socket.create_server(("127.0.0.1", 0)), trio.Event()
    host, port = listener.getsockname()
    serve = partial(
        server.serve, application, {listener: None}, stop.wait, stall_seconds=60, stop_seconds=600
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        idle, busy = [await trio.open_tcp_stream(host, port) for _ in range(2)]
        async with idle, busy:
            await idle.send_all(post(b"/echo", b"a"))
            await busy.send_all(
                post(b"/echo", b"", 1).replace(b"Host", b"Expect: 100-continue\r\nHost")
            )
            assert (await idle.receive_some()).endswith(b"\r\n\r\na")
            assert await busy.receive_some() == b"HTTP/1.1 100 Continue\r\n\r\n"
            stop.set()
            assert await idle.receive_some() == b""
            await busy.send_all(b"b")
            assert b"".join([part async for part in busy]).endswith(b"connection: close\r\n\r\nb")

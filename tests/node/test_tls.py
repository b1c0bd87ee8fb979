"""The API beyond loopback: under its own TLS, or behind the proxy in deploy/."""

import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading

import httpx
import pytest

from factmesh import Client
from factmesh.errors import NoDaemon, Refused, TooLarge
from factmesh.node import listeners
from factmesh.node.settings import ApiSettings
from tests.node.certificates import TLS, certify
from tests.node.steps import done, refused
from tests.support import ROOT, command, wait_for


def test_it_does_not_listen_beyond_loopback_in_the_clear(new_site):
    site = new_site({"api": {"listen": "0.0.0.0:0"}}, start=False)
    refused(
        command("--home", site.home.path, "run", timeout=120), "api.tls_certificate", "api.proxy"
    )


@pytest.mark.parametrize("leave", [TLS, {"proxy": True}])
def test_tls_or_a_proxy_lets_it(monkeypatch, leave):
    monkeypatch.setattr(socket, "create_server", lambda address, **_: address)
    assert listeners.bind(ApiSettings("0.0.0.0:1", **leave)) == ("0.0.0.0", 1)


def test_a_bad_certificate_is_named(new_site, tmp_path):
    home, api = new_site(start=False).home, ApiSettings(**TLS)
    with pytest.raises(Refused, match=r"cert\.pem cannot be read"):
        listeners.load_certificate(home, api)
    certify(home.path)
    shutil.copy(certify(tmp_path), home.path)
    with pytest.raises(Refused, match="not a certificate and its key"):
        listeners.load_certificate(home, api)
    (home.path / "key.pem").chmod(0o644)
    with pytest.raises(Refused, match="chmod"):
        listeners.load_certificate(home, api)


def test_tls_serves_others_while_local_commands_go_on(new_site):
    site = new_site({"api": {**TLS, "hosts": ["localhost"]}}, start=False)
    first = certify(site.home.path).read_text()
    url = site.start().ready().status().api
    assert url.startswith("https://localhost:")
    assert url in done(site.run("status"))
    token = site.client.create_token("lab", "read", "publish").secret
    remote = {**os.environ, "FACTMESH_URL": url, "FACTMESH_TOKEN": token}
    refused(command("status", env=remote), "not trusted", "SSL_CERT_FILE")
    remote["SSL_CERT_FILE"] = str(site.home.path / "cert.pem")
    cid = done(command("publish", "-", stdin='{"a": 1}', env=remote))
    assert cid in done(command("tail", "default", "--once", env=remote))
    with pytest.raises(httpx.TransportError):
        httpx.get(url.replace("https", "http"), trust_env=False)

    def served():
        return ssl.get_server_certificate(("127.0.0.1", httpx.URL(url).port))

    (site.home.path / "cert.pem").write_text("half written")
    site.process.send_signal(signal.SIGHUP)
    wait_for("the refusal", lambda: "Not reloaded" in site.output.read_text())
    assert served() == first
    second = certify(site.home.path, days=3).read_text()
    site.process.send_signal(signal.SIGHUP)
    wait_for("the new certificate", lambda: served() == second)
    assert "Renew it" in done(site.run("doctor"))
    site.stop_cleanly()


def test_a_proxy_that_refuses_a_body_and_hangs_up_is_still_heard(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certify(tmp_path)))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")

    def refuse():
        with context.wrap_socket(server.accept()[0], server_side=True) as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            peer.recv(1000)
            peer.sendall(b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server:
        (proxy := threading.Thread(target=refuse)).start()
        url = f"https://localhost:{server.getsockname()[1]}"
        with Client(url=url, token="t") as client, pytest.raises(TooLarge):
            client.add_object(bytes(30_000_000))
        proxy.join()


def test_the_example_proxy_carries_large_requests_and_live_streams(new_site, tmp_path, monkeypatch):
    if not (nginx := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("nginx is not installed")
    site = new_site()
    monkeypatch.setenv("SSL_CERT_FILE", str(certify(tmp_path)))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = (
        (ROOT / "deploy/nginx.conf").read_text().replace("listen 443", f"listen 127.0.0.1:{port}")
    )
    server = server.replace("/etc/ssl/factmesh", str(tmp_path))
    server = server.replace("http://127.0.0.1:8737", site.home.api_url())
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid pid; events {}"
        f"http {{ access_log off; {temporary}\n{server} }}"
    )
    proxy = subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
    try:
        with Client(url=f"https://localhost:{port}", token=site.home.read_token()) as client:

            def answers():
                try:
                    return client.status()
                except NoDaemon:
                    return None

            wait_for("nginx", answers)
            cid = client.publish({"a": "x" * 3_000_000})
            events = client.tail("default")
            assert next(events)["cid"] == cid
            events.close()
    finally:
        proxy.kill()
        proxy.wait()

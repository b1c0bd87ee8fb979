import json
import signal
import socket
import stat
import tomllib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from msgspec.structs import replace

from factmesh.errors import FactmeshError
from tests.node.steps import ENDLESS, busy_index, done, fresh, message, refused, running, values
from tests.support import command, wait_for


def children(site):
    return psutil.Process(site.process.pid).children(recursive=True)


def test_status_has_the_promised_fields(site):
    status = json.loads(done(site.run("status", "--json")))
    assert status["id"].startswith("did:key:z6Mk")
    assert status["address"].startswith("/ip4/127.0.0.1/tcp/")
    assert status["api"].startswith("http://127.0.0.1:")
    assert status["assertions"] == site.client.status().assertions
    assert status["id"] in done(site.run("status"))


def test_a_local_site_listens_on_loopback_alone(site):
    sockets = psutil.Process(site.process.pid).net_connections()
    assert [one.laddr.ip for one in sockets if one.status == "LISTEN"] == ["127.0.0.1"] * 2


def test_a_second_daemon_is_refused_and_the_first_goes_on(site):
    before = site.client.status()
    refused(site.run("run"), "already runs", site.home.path)
    assert json.loads(done(site.run("status", "--json")))["api"] == before.api


def test_stored_data_is_for_the_owner_alone(site):
    site.client.publish(message(fresh()))
    for path in (site.home.data, site.home.log):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


@pytest.mark.parametrize("table", ["api", "peers"])
def test_a_taken_port_is_named(new_site, table):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        listen = {"api": f"127.0.0.1:{port}", "peers": [f"/ip4/127.0.0.1/tcp/{port}"]}[table]
        site = new_site({table: {"listen": listen}}, start=False)
        result = command("--home", site.home.path, "run", timeout=120)
    refused(result, port, f"{table}.listen")


@pytest.mark.parametrize("name", ["site.key", "transport.key", "api.token"])
def test_a_secret_that_others_can_read_stops_the_start(new_site, name):
    site = new_site(start=False)
    (site.home.keys / name).chmod(0o644)
    refused(command("--home", site.home.path, "run", timeout=120), name, "chmod 600")


@pytest.mark.parametrize("name", ["keys/site.key", "keys/history", "data/log.sqlite"])
def test_a_damaged_file_stops_the_start_and_is_kept(new_site, name):
    site = new_site(start=False)
    path = site.home.path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("damaged " * 100)
    refused(command("--home", site.home.path, "run", timeout=120), path)
    assert path.read_text() == "damaged " * 100


def test_run_makes_the_keys_that_a_new_home_lacks(new_site):
    site = new_site(start=False)
    site.home.keys.rename(site.home.path / "elsewhere")
    status = site.start().ready().status()
    assert done(site.run("init")) == status.id
    assert status.api.endswith(tomllib.loads(site.home.settings.read_text())["api"]["listen"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_and_it_starts_as_it_was(new_site, number):
    site, subject = new_site(), fresh()
    site.client.publish(message(subject))
    assert values(site, subject) == [1]
    before, processes = site.client.status(), children(site)
    assert len(processes) >= 2
    site.process.send_signal(number)
    assert site.process.wait(120) == 0
    assert not any(map(running, processes))
    assert "Traceback" not in site.output.read_text()
    refused(site.run("status"), f"factmesh --home {site.home.path} run", status=3)
    assert replace(site.restart().status(), stages=before.stages) == before
    assert values(site, subject) == [1]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGKILL, -9)])
def test_no_child_outlives_it_even_in_an_endless_query(new_site, number, status):
    site = new_site({"limits": {"query_seconds": 600, "stop_seconds": 0.2}})
    site.client.publish(message(fresh()))
    with ThreadPoolExecutor() as pool:
        _, asking = busy_index(site, lambda: pool.submit(site.client.query, ENDLESS))
        processes = children(site)
        site.process.send_signal(number)
        assert site.process.wait(120) == status
        assert isinstance(asking.exception(), FactmeshError)
    wait_for("the children to end", lambda: not any(map(running, processes)))
    assert "Traceback" not in site.output.read_text()
    refused(site.run("status"), status=3)

import os
import shutil
import stat
import tomllib

import pytest

from factmesh.node.init import free_port
from tests.node.steps import done, refused
from tests.support import command


@pytest.fixture
def home(tmp_path):
    return tmp_path / "new" / "my sité"


def init(home, *options):
    return command("--home", home, "init", *options)


def settings(home):
    return tomllib.loads((home / "node.toml").read_text())


def keys(home):
    return {path.name: path.read_bytes() for path in (home / "keys").iterdir()}


def test_a_new_site_is_private_whatever_the_umask(home):
    assert done(command("--home", home, "init", "--local", umask=0)).startswith("did:key:z6Mk")
    assert {"site.key", "next.key", "transport.key", "api.token"} <= keys(home).keys()
    for path in [home, *home.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path


def test_no_key_is_ever_overwritten(home):
    site = done(init(home, "--local"))
    (home / "keys" / "next.key").unlink()
    before = keys(home)
    assert done(init(home, "--local")) == site
    (home / "node.toml").unlink()
    assert done(init(home, "--local")) == site
    assert keys(home) == before


def test_data_with_no_keys_gets_no_new_identity(new_site):
    site = new_site()
    site.stop()
    shutil.rmtree(site.home.keys)
    refused(site.run("init"), "Restore", site.home.keys)
    assert not site.home.keys.exists()


def test_local_means_loopback_and_no_outside_fetch(home):
    done(init(home, "--local"))
    written = settings(home)
    assert written["api"]["listen"].startswith("127.0.0.1:")
    assert [address.split("/")[2] for address in written["peers"]["listen"]] == ["127.0.0.1"]
    assert (written["peers"]["local"], written["fetch"]["public"]) == (True, False)


@pytest.mark.parametrize(
    "option", [("--listen", "/ip4/0.0.0.0/tcp/4737"), ("--api", "0.0.0.0:8737")]
)
def test_local_does_not_go_with_an_outside_address(home, option):
    result = init(home, "--local", *option)
    assert result.returncode in (1, 2)
    assert not home.exists()


def test_given_addresses_are_written_and_not_changed_later(home):
    options = ["--listen", "/ip4/127.0.0.1/tcp/4801", "--api", "[::1]:4802"]
    assert done(init(home, *options)) == done(init(home, *options))
    refused(init(home, "--api", "127.0.0.1:4803"), "node.toml")
    assert settings(home)["peers"]["listen"] == ["/ip4/127.0.0.1/tcp/4801"]
    assert settings(home)["api"]["listen"] == "[::1]:4802"


def test_a_script_that_asks_for_free_ports_can_run_twice(home):
    options = ["--local", "--listen", "/ip4/127.0.0.1/tcp/0", "--api", "127.0.0.1:0"]
    assert done(init(home, *options)) == done(init(home, *options))


@pytest.mark.parametrize(
    ("option", "value", "hint"),
    [
        ("--listen", "127.0.0.1:4737", "/ip4/"),
        ("--listen", "/ip4/127.0.0.1/tcp/99999", "multiaddr"),
        ("--listen", "/dns/localhost/tcp/4737", "announce"),
        ("--api", "8737", "HOST:PORT"),
    ],
)
def test_a_bad_address_makes_no_site(home, option, value, hint):
    refused(init(home, option, value), hint)
    assert not home.exists()


def test_the_option_outranks_the_environment(home, tmp_path):
    environment = os.environ | {"FACTMESH_HOME": str(home)}
    first = done(command("init", "--local", env=environment))
    other = done(command("--home", tmp_path / "other", "init", "--local", env=environment))
    assert done(init(home)) == first != other


def test_a_name_that_starts_like_loopback_is_not_local(home):
    refused(init(home, "--local", "--api", "127.example.invalid:8737"), "loopback only")


def test_a_spare_port_is_not_given_out_twice_before_it_is_used():
    assert len({free_port() for _ in range(300)}) == 300


def test_the_suggested_command_starts_the_site_that_was_made(tmp_path):
    home = tmp_path / "my site"
    assert f"`factmesh --home '{home}' run`" in command("--home", home, "init", "--local").stderr
    named = os.environ | {"FACTMESH_HOME": str(tmp_path / "other")}
    assert "`factmesh run`" in command("init", "--local", env=named).stderr

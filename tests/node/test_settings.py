import tomllib

import pytest

from factmesh.node.settings import Settings, commented
from tests.node.steps import refused
from tests.support import ROOT


def test_the_root_file_shows_the_defaults():
    assert (ROOT / "node.toml").read_text() == commented(Settings())


def test_every_default_can_be_uncommented(new_site):
    site = new_site(start=False)
    preface, tables = site.home.settings.read_text().split("\n[", 1)
    text = preface + "\n[" + tables.replace("\n# ", "\n")
    assert tomllib.loads(text)["limits"]["query_seconds"] == Settings().limits.query_seconds
    site.home.settings.write_text(text)
    assert site.start().ready().status().assertions == 0


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (b"[limits]\nquery_second = 5", ["limits.query_second.", "limits.query_seconds?"]),
        (b"[limitz]\nquery_seconds = 5", ["limitz", "limits"]),
        (b'[limits]\nquery_seconds = "5"', ["limits.query_seconds", "str"]),
        (b"[limits]\nquery_seconds = nan", ["limits.query_seconds"]),
        (b"[limits]\nrunning_queries = 0", ["limits.running_queries"]),
        (b'[fetch]\nallow_hosts = "localhost"', ["fetch.allow_hosts", "array"]),
        (b"[limits\n", ["TOML", "line 5"]),
        (b"# caf\xe9", ["UTF-8"]),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(new_site, table, words):
    site = new_site(start=False)
    loopback = b'[api]\nlisten = "127.0.0.1:0"\n[peers]\nlisten = []\n'
    site.home.settings.write_bytes(loopback + table)
    refused(site.run("run"), site.home.settings, *words)


def test_a_file_saved_on_windows_is_read(new_site):
    site = new_site(start=False)
    text = site.home.settings.read_text()
    site.home.settings.write_text(text, "utf-8-sig", newline="\r\n")
    assert site.start().ready().status().api == "http://" + tomllib.loads(text)["api"]["listen"]

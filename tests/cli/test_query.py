import csv
import io
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pyoxigraph as ox
import pytest

from tests.node.steps import EX, done, fresh, message, refused
from tests.support import command

CONTROLS = "\x1b]0;title\x07\x1b[2J\x9b31m\u202eend"


def select(site, value):
    site.client.publish(message(subject := fresh(), value))
    return f"SELECT ?v {{ <{subject}> <{EX}value> ?v }} ORDER BY ?v"


def on_terminal(site, *arguments):
    ours, theirs = pty.openpty()
    line = [sys.executable, "-m", "factmesh", "--home", site.home.path, *arguments]
    shown = b""
    with (
        open(ours, "rb", buffering=0) as terminal,
        subprocess.Popen(line, stdout=theirs) as process,
    ):
        os.close(theirs)
        with suppress(OSError):  # Linux reports the end of a terminal as an error.
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0
    return shown.decode()


def test_each_format(site):
    query = select(site, ["a, b", "µ"])
    assert done(site.run("query", query)).splitlines() == ["v", "a, b", "µ"]
    assert done(site.run("query", query, "--format", "csv")).splitlines() == ["v", '"a, b"', "µ"]
    assert json.loads(done(site.run("query", query, "--format", "json"))) == {
        "head": {"vars": ["v"]},
        "results": {"bindings": [{"v": {"type": "literal", "value": v}} for v in ("a, b", "µ")]},
    }
    construct = query.replace("SELECT ?v", "CONSTRUCT WHERE")
    turtle = done(site.run("query", construct, "--format", "turtle"))
    assert {quad.object.value for quad in ox.parse(turtle, ox.RdfFormat.TURTLE)} == {"a, b", "µ"}
    assert done(site.run("query", "ASK { FILTER (false) }")) == "false"


def test_a_query_comes_from_a_file_or_stdin(site, tmp_path):
    query = "# Saved on Windows\n" + select(site, 7)
    (path := tmp_path / "query.rq").write_text(query, "utf-8-sig", newline="\r\n")
    assert done(site.run("query", f"@{path}")) == "v\n7"
    assert done(site.run("query", "-", stdin=query)) == "v\n7"


def test_an_error_in_a_query_file_names_the_file_and_line(site, tmp_path):
    (path := tmp_path / "query.rq").write_text("SELECT * {\n ?s ?p \n}")
    refused(site.run("query", f"@{path}"), path, "3:")


@pytest.mark.parametrize("style", ["table", "json", "csv", "turtle"])
def test_data_never_controls_the_terminal(site, style):
    query = select(site, CONTROLS)
    if style == "turtle":
        query = query.replace("SELECT ?v", "CONSTRUCT WHERE")
    shown = on_terminal(site, "query", query, "--format", style)
    assert "title" in shown
    assert not set(shown) & set("\x1b\x07\x9b\u202e")


def test_piped_json_keeps_every_character(site):
    results = json.loads(done(site.run("query", select(site, CONTROLS), "--json")))
    assert results["results"]["bindings"][0]["v"]["value"] == CONTROLS


def test_a_value_cannot_pass_for_a_row_of_the_table(site):
    assert done(site.run("query", select(site, "one\ntwo"))).splitlines() == ["v", "one\\ntwo"]


def test_csv_disarms_formulas_and_leaves_numbers(site):
    formulas = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", " =1", "-1+1"]
    text = done(site.run("query", select(site, [*formulas, -5, "a=b"]), "--format", "csv"))
    cells = {row["v"] for row in csv.DictReader(io.StringIO(text))}
    assert cells == {f"'{formula}" for formula in formulas} | {"-5", "a=b"}


def test_a_terminal_that_lacks_a_letter_still_gets_the_table(site):
    query, environment = select(site, "well 井"), os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert "well " in done(command("--home", site.home.path, "query", query, env=environment))

import pytest

from factmesh.errors import Refused
from tests.node.steps import EX, done, fresh, held, line, message, refused, values

PREFIXES = f"@prefix : <{EX}> . @prefix sh: <http://www.w3.org/ns/shacl#> .\n"


def shapes(constraint):
    return f"{PREFIXES}:Shape sh:targetSubjectsOf :value ; sh:property [ {constraint} ] ."


def test_a_violation_names_node_path_and_rule(site, tmp_path):
    (path := tmp_path / "shapes.ttl").write_text(shapes("sh:path :value ; sh:maxInclusive 9"))
    done(site.run("model", "add", "digits", "--shapes", path))
    subject, before = fresh(), held(site)
    for options in ([], ["--lenient"], ["--dry-run"]):
        result = site.run("publish", "-", "--domain", "Digits", *options, stdin=line(subject, 10))
        refused(result, subject, f"{EX}value", "MaxInclusive")
    assert held(site) == before
    site.client.publish(message(subject, 10), domain="elsewhere")
    assert values(site, subject) == [10]


def test_each_message_is_checked_alone(site):
    site.client.add_model("alone", shapes=shapes("sh:path :unit ; sh:minCount 1 ; sh:maxCount 1"))
    subject = fresh()
    batch = [message(subject, 1, unit="m"), message(subject, 2), message(subject, 3, unit="ft")]
    results = site.client.publish_many(batch, domain="alone")
    assert [bool(result.cid) for result in results] == [True, False, True]
    assert values(site, subject) == [1, 3]


def test_a_named_graph_hides_nothing_from_the_shapes(site):
    site.client.add_model("graphs", shapes=shapes("sh:path :value ; sh:maxInclusive 9"))
    with pytest.raises(Refused, match="MaxInclusive"):
        site.client.publish(f"{PREFIXES}:g {{ :s :value 10 }}", domain="graphs")


def test_a_warning_is_shown_and_lets_the_message_in(site):
    mild = "sh:path :unit ; sh:minCount 1 ; sh:severity sh:Warning ; sh:message 'Give a unit.'"
    site.client.add_model("mild", shapes=shapes(mild))
    result = site.run("publish", "-", "--domain", "mild", stdin=line(fresh()))
    assert done(result).startswith("bafk")
    assert "Give a unit." in result.stderr


def test_new_shapes_apply_at_once_and_outlast_a_restart(site):
    batch = [message(fresh(), n % 10) for n in range(600)]

    def accepted():
        return sum(bool(one.cid) for one in site.client.publish_many(batch, domain="live"))

    assert accepted() == 600
    for bound in (5, 2):
        site.client.add_model("live", shapes=shapes(f"sh:path :value ; sh:maxExclusive {bound}"))
        assert accepted() == 60 * bound
    site.restart()
    assert accepted() == 120


@pytest.mark.parametrize(
    ("text", "word"),
    [
        (PREFIXES + ":Shape sh:targetClass", "line 2"),
        (PREFIXES + ":Shape a sh:NodeShape .", "target"),
        (shapes("sh:path :value ; sh:mincount 1"), "sh:minCount"),
        (shapes("sh:path :value ; sh:minCount 'one'"), "minCount"),
        (shapes("sh:minCount 1"), "ill-formed"),
        (shapes("sh:path :value ; sh:pattern '('"), "sh:pattern"),
        (shapes("sh:path :value ; sh:sparql [ sh:select 'SELEKT $this' ]"), "shapes"),
    ],
    ids=["syntax", "no target", "misspelt", "ill-typed", "no path", "pattern", "query"],
)
def test_ill_formed_shapes_are_refused_and_the_old_ones_stay(site, tmp_path, text, word):
    site.client.add_model("kept", shapes=shapes("sh:path :value ; sh:maxInclusive 9"))
    (path := tmp_path / "bad.ttl").write_text(text)
    refused(site.run("model", "add", "kept", "--shapes", path), path, word)
    with pytest.raises(Refused, match="MaxInclusive"):
        site.client.publish(message(fresh(), 10), domain="kept")

import json

from tests.node.steps import EX, done, fresh, refused, values, web_server

CONTEXT = {"@context": {"reading": f"{EX}value"}}


def test_a_remote_context_is_fetched_once_and_pinned_for_good(new_site):
    subject = fresh()
    with web_server() as server:
        server.documents["/context"] = CONTEXT
        site = new_site({"fetch": {"allow_hosts": [server.host]}})
        base = {"@context": f"http://{server.host}/context", "@id": subject}
        results = site.client.publish_many(base | {"reading": n} for n in range(500))
        assert all(result.cid for result in results)
        server.documents["/context"] = {"@context": {"reading": f"{EX}other"}}
        site.restart().publish(base | {"reading": 500})
    assert server.requests == ["/context"]
    assert values(site, subject) == list(range(501))


def test_a_context_pinned_by_hand_is_never_fetched_and_can_be_replaced(site, tmp_path):
    subject, path = fresh(), tmp_path / "context.jsonld"
    with web_server() as server:
        url = f"http://{server.host}/context"
        for n, context in enumerate([{"@context": {"reading": f"{EX}other"}}, CONTEXT]):
            path.write_text(json.dumps(context), "utf-8-sig")
            done(site.run("context", "add", url, path))
            site.client.publish({"@context": url, "@id": subject, "reading": n})
    assert server.requests == []
    assert values(site, subject) == [1]


def test_what_is_no_context_is_not_pinned(site, tmp_path):
    path = tmp_path / "context.jsonld"
    for text, word in [
        ("<html>", "JSON"),
        ("{}", "@context"),
        ('{"@context": {"a": 5}}', "JSON-LD"),
    ]:
        path.write_text(text)
        refused(site.run("context", "add", f"{EX}context", path), path, word)
    path.write_text(json.dumps(CONTEXT))
    refused(site.run("context", "add", "context.jsonld", path), "absolute URL")

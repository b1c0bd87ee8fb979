"""Uploading, reading, correcting and sharing a dataset, in a browser."""

import io
import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from factmesh.api.dataset_views import SetView
from tests.datasets.steps import age_out, numbered, whole
from tests.node.console.browser import agree, downloaded, press, visit
from tests.node.console.datasets.steps import (
    WELLS,
    add_filter,
    column,
    drop_file,
    lose_next_reply,
    opened,
    says,
)
from tests.node.console.test_safety import MARKUP, stays_text
from tests.node.steps import done
from tests.support import ROOT, identity, wait_for


@pytest.fixture
def name(site, domain):
    site.client.sync_dataset(f"{domain}/wells", WELLS.encode(), key="id")
    return f"{domain}/wells"


def search(page, words):
    page.get_by_label("Words in any cell").fill(words)
    page.keyboard.press("Enter")


def correct(page, old, new):
    page.get_by_role("gridcell", name=old, exact=True).click()
    page.get_by_label("New value").fill(new)
    page.keyboard.press("Enter")
    agree(page, "Sign the correction", f"{old} becomes {new}")


def test_a_dropped_file_is_shown_as_it_was_read_and_can_be_read_otherwise(site, console):
    page = console(site)
    visit(page, "publish/dataset")
    drop_file(
        page, "Orte 2027.csv", "zip;ort;mg\n10115;Köln;1,5\n20095;Aue;2,25\n".encode("cp1252")
    )
    says(page, "windows-1252 in “Encoding”")
    page.get_by_label("Encoding").fill("windows-1252")
    page.keyboard.press("Tab")
    says(page, "A new dataset of 2 rows", "WINDOWS-1252 text, with semicolons", "Köln", "2.25")
    expect(page.get_by_label("Type of zip")).to_have_value("integer")
    page.get_by_label("Type of mg").select_option("date")
    says(page, "is not a date", "“Columns to keep as text”")
    page.get_by_label("Type of mg").select_option("number")
    page.get_by_label("Type of zip").select_option("string")
    page.get_by_label("zip is part of the key").check()
    press(page, "Sign this version…")
    assert not [one for one in site.client.datasets() if "orte" in one.name]
    lose_next_reply(page, "**/v1/datasets/orte-2027/*")
    agree(page, "Sign the version", "2 added", "No contract covers")
    says(page, "It may be stored; trying again is safe")
    press(page, "Try again")
    expect(column(page, 2)).to_have_text(["Köln", "Aue"])
    (made,) = (one for one in site.client.datasets() if one.name == "orte-2027/orte-2027")
    assert (made.number, made.schema["primaryKey"]) == (1, ["zip"])
    assert [one["type"] for one in made.schema["fields"]] == ["string", "string", "number"]


def test_an_upload_signs_only_the_changes_that_were_seen_and_can_be_undone(site, console, name):
    page = opened(console(site), name)
    page.get_by_role("link", name="Upload a new version").click()
    expect(page.get_by_label("Name", exact=True)).to_have_value("wells")
    drop_file(page, "export.csv", b"id,well,nitrate,owner\n1,North,8,Ash\n")
    says(page, "0 added, 1 changed, 2 removed", "7.10 → 8", "“Allow removing most rows”")
    expect(page.get_by_role("button", name="Sign this version…")).to_have_count(0)
    page.get_by_label("Allow removing most rows").check()
    press(page, "Sign this version…")
    site.client.sync_dataset(name, (later := WELLS + "4,Lane,1,Elm\n").encode())
    agree(page, "Sign the version")
    says(page, "another version since you looked")
    press(page, "Read the file again")
    press(page, "Sign this version…")
    agree(page, "Sign the version", "3 removed")
    expect(column(page, 3)).to_have_text(["8"])
    press(page, "Undo…")
    agree(page, "Sign the version")
    expect(column(page, 1)).to_have_count(4)
    assert whole(site, name) == later


def test_a_chosen_type_keeps_what_else_the_schema_says(site, console, domain, tmp_path):
    unique = {"constraints": {"unique": True}}
    fields = [
        {"name": "id", "type": "integer", "title": "Sample", **unique},
        {"name": "day", "type": "date", "format": "%d/%m/%Y"},
        {"name": "share", "type": "string", **unique},
    ]
    (schema := tmp_path / "schema.json").write_text(json.dumps({"fields": fields}))
    text = b"id,day,share\n1,02/03/2027,45%\n"
    site.client.sync_dataset(name := f"{domain}/ruled", text, schema=schema, key="id")
    visit(page := console(site), f"publish/dataset?name={name}")
    drop_file(page, "ruled.csv", text)
    for choice in ("day string", "day date", "id string", "share number"):
        page.wait_for_selector(".note:has-text('Read as')")
        page.get_by_label(f"Type of {choice.split()[0]}").select_option(choice.split()[1])
    press(page, "Sign this version…")
    agree(page, "Sign the version")
    expect(page.get_by_role("gridcell")).to_have_text(["1", "2027-03-02", "45"])
    (made,) = (one for one in site.client.datasets() if one.name == name)
    fields[0]["type"] = "string"
    fields[2] |= {"type": "number", "bareNumber": False}
    assert made.schema["fields"] == fields


def test_types_that_no_longer_fit_the_columns_can_be_reset(site, console):
    visit(page := console(site), "publish/dataset")
    drop_file(page, "twice.csv", b"a,b\nwell,depth\nNorth,7\n")
    page.get_by_label("Type of a").select_option("year")
    page.get_by_text("Change how it is read").evaluate("one => { one.parentNode.open = true }")
    page.get_by_label("Header line").fill("2")
    page.keyboard.press("Tab")
    says(page, "The schema has the column 'a'")
    press(page, "Reset the types and the key")
    says(page, "A new dataset of 1 row")
    expect(page.get_by_label("Type of depth")).to_have_value("integer")


def test_a_dropped_file_finds_its_dataset_beside_a_view_of_that_name(site, console, domain):
    site.client.sync_dataset(name := f"{domain}/springs", WELLS.encode(), key="id")
    site.client.call(SetView(f"{domain}-shared", "springs", name, columns=("well",)))
    visit(page := console(site), "publish/dataset")
    drop_file(page, "springs.csv", WELLS.encode())
    says(page, f"{name} has these rows already")


def test_rows_are_searched_sorted_and_filtered_and_lead_to_their_records(site, console, name):
    page = opened(console(site), name)
    for order in (["7.10", "61.4", "100"], ["100", "61.4", "7.10"]):
        page.get_by_role("button", name="nitrate").click()
        page.wait_for_selector(".rows:not([aria-busy])")
        expect(column(page, 3)).to_have_text(order)
    add_filter(page, "nitrate", "is above", "many")
    says(page, "Write numbers as 1234.5")
    press(page, "Remove the filter nitrate is above many")
    add_filter(page, "nitrate", "is above", "50")
    expect(column(page, 2)).to_have_text(["Quarry", "Mill"])
    search(page, "BIRCH")
    expect(column(page, 2)).to_have_text(["Mill"])
    page.get_by_role("grid").get_by_role("link").click()
    says(page, "The signature is valid", "Birch", "Open its dataset")
    expect(page.get_by_role("button", name="Retract")).to_have_count(0)
    page.go_back()
    expect(column(page, 2)).to_have_text(["Mill"])
    with page.expect_download() as download:
        press(page, "CSV")
    assert download.value.path().read_text() == WELLS
    page.get_by_label("Only the rows that match").check()
    assert downloaded(page, "CSV").splitlines()[1:] == [b"2,Mill,61.4,Birch"]


def test_a_cell_is_corrected_unless_a_sync_has_changed_its_row(site, console, name):
    page = opened(console(site), name)
    expect(column(page, 1)).to_have_count(3)
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true})")  # It stops polling.
    site.client.sync_dataset(name, (synced := WELLS.replace("Birch", "Beech")).encode())
    correct(page, "61.4", "16.4")
    says(page, "that row has been changed or removed", "Beech")
    correct(page, "7.10", "7.20")
    says(page, "0 added, 1 changed, 0 removed", "Beech")
    assert whole(site, name) == synced.replace("7.10", "7.20")

    page.get_by_role("link", name="History").click()
    press(page.get_by_role("row").filter(has_text="Version 3"), "Changes")
    expect(page.locator(".cells")).to_have_text(["nitrate 7.10 → 7.20"])
    page.get_by_label("From").select_option(label="Version 1")
    press(page, "Compare")
    expect(page.locator(".cells")).to_have_text(["nitrate 7.10 → 7.20", "owner Birch → Beech"])
    press(page.get_by_role("row").filter(has_text="Version 1"), "Bring back…")
    agree(page, "Sign the version")
    says(page, "Version 4")
    assert whole(site, name) == WELLS


def test_a_row_is_erased_and_an_upload_warns_that_it_may_return(site, console, name, domain):
    site.client.sync_dataset(name, WELLS.replace("61.4", "16.4").encode())
    site.client.view_dataset(view := f"{domain}-out/wells", name, columns="well")
    page = opened(console(site), name)
    page.get_by_role("grid").get_by_role("link", name="2").click()
    press(page, "Erase this row…")
    agree(page, "Erase", "2 records in its versions, and 1 derived or in views", "cannot be undone")
    says(page, "The row is erased")
    expect(column(page, 2)).to_have_text(["North", "Quarry"])
    assert whole(site, view) == "well\nNorth\nQuarry\n"
    page.get_by_role("link", name="Upload a new version").click()
    says(page, "Upload a dataset")
    drop_file(page, "wells.csv", WELLS.encode())
    says(page, "1 added", "Rows were purged from this dataset")


def test_records_that_cannot_be_searched_are_erased_only_if_that_is_ticked(
    site, console, name, domain
):
    site.client.view_dataset(f"{domain}-out/wells", name, columns="well")
    age_out(site, domain)
    site.client.sync_dataset(name, WELLS.encode(), key="id")
    for row, count, ticked in (("2", 3, False), ("1", 2, True)):
        page = opened(console(site), name)
        page.get_by_role("grid").get_by_role("link", name=row).click()
        press(page, "Erase this row…")
        page.get_by_label(f"Also erase all {count} that cannot be searched").set_checked(ticked)
        agree(page, "Erase", f"{count} records have passed an age limit")
        says(page, "The row is erased", "This purges them all" if ticked else "They stay")
    assert site.client.purge_records(name, "3").unsearchable == 0


def test_a_row_that_is_purged_elsewhere_leaves_its_open_table_and_record(site, console, name):
    table, record = (opened(console(site), name) for _ in range(2))
    record.get_by_title("Its signed record").nth(1).click()
    says(record, "What it says", "Birch")
    says(table, "Birch")
    site.client.purge_records(name, key="2")
    expect(column(table, 2)).to_have_text(["North", "Quarry"], timeout=30_000)
    expect(record.locator("main")).not_to_contain_text("Birch", timeout=30_000)


def test_a_change_of_type_is_named_in_place_of_rows_that_read_the_same(site, console, name):
    synced = site.client.sync_dataset(name, WELLS.replace("Ash", "Elm").encode(), text="nitrate")
    assert "'nitrate' changes its type from number to string" in synced.warnings[0]
    page = opened(console(site), name)
    page.get_by_role("link", name="History").click()
    press(page.get_by_role("row").filter(has_text="Version 2"), "Changes")
    says(page, "The type of nitrate changed from Number to Text.")
    expect(page.locator(".changes tbody tr")).to_have_text(["Changed1owner Ash → Elm"])


def test_a_search_ignores_accents(site, console, name):
    site.client.sync_dataset(name, WELLS.replace("Mill", "Zürich").encode())
    search(page := opened(console(site), name), "zurich")
    expect(column(page, 2)).to_have_text(["Zürich"])


def test_a_long_list_of_bad_lines_is_folded(site, console, domain):
    visit(page := console(site), f"publish/dataset?name={domain}/bad")
    drop_file(page, "bad.csv", ("a\n" + "".join(f"x{n}\n" for n in range(40))).encode())
    page.get_by_label("Type of a").select_option("date")
    expect(page.get_by_text("more lines")).to_be_visible()
    assert page.locator(".note.bad").bounding_box()["height"] < 300


def test_a_long_table_has_only_the_rows_in_sight_in_the_page(site, console, domain):
    """The site has 1,000 rows. Its replies are stretched to a million, which would take minutes."""
    site.client.sync_dataset(name := f"{domain}/long", numbered(1000, 1).encode(), key="id")
    page, offsets = console(site), []

    def stretch(route):
        asked = route.request.post_data_json
        offsets.append(asked["offset"])
        reply = route.fetch(post_data={**asked, "offset": asked["offset"] % 1000}).json()
        route.fulfill(json={**reply, "matching": 1_000_000})

    opened(page, name)
    says(page, "of 1,000, in 2 columns")
    elements = page.locator("main *").count()
    page.route("**/rows", stretch)
    page.reload()
    says(page, "of 1,000,000,")
    page.locator(".grid").evaluate("grid => { grid.scrollTop = grid.scrollHeight }")
    says(page, "to 1,000,000 of")
    expect(column(page, 1).last).to_have_text("999")
    assert (set(offsets), page.locator("main *").count()) == ({0, 999_900}, elements)
    column(page, 1).first.press("Home")
    page.keyboard.press("ArrowDown")
    expect(page.locator("td:focus")).to_have_text("1")


def test_the_benchmark_of_a_long_table_runs(browser):
    line = [sys.executable, "-m", "bench.console", "--rows", "300"]
    table = done(subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=False))
    assert "correct a cell" in table


def test_a_partner_gets_exactly_the_previewed_cells(site, new_site, console, name, domain):
    partner = new_site()
    site.client.name_partner(partner.id, "Water Board")
    page = opened(console(site), name)
    preview = page.locator(".card").filter(has_text="What the partner gets")
    page.get_by_role("link", name="Share…").click()
    option = page.get_by_role("option", name="Water Board").get_attribute("value")
    page.get_by_label("Known partner").select_option(option)
    for label in ("well", "nitrate"):
        page.get_by_label(label, exact=True).check()
    add_filter(page, "owner", "is not", "Ash")
    expect(preview.locator("td")).to_have_text(["Mill", "61.4", "Quarry", "100"])
    page.get_by_label("Which rows").select_option("ticks")
    for label in ("Share row 1", "Share row 2"):
        page.get_by_label(label).check()
    expect(preview.locator("td")).to_have_text(["Mill", "61.4", "North", "7.10"])
    page.get_by_label("Shared under").fill(domain)
    press(page, "Review the offer…")
    says(page, "an offer gives all of a domain")
    page.get_by_label("Shared under").fill("board")
    press(page, "Review the offer…")
    agree(page, "Make the offer", "Water Board", "2 rows with well and", "nothing of id and owner")
    partner.client.accept(page.get_by_label("Ticket").input_value())
    wait_for("the view", partner.client.datasets)
    assert whole(partner, "board/wells") == "well,nitrate\nMill,61.4\nNorth,7.10\n"
    values = str(partner.client.query("SELECT ?o { ?s ?p ?o }"))
    assert not [word for word in ("Ash", "Birch", "Quarry", "owner") if word in values]

    theirs = console(partner, width=360)
    visit(theirs, "datasets")
    theirs.get_by_role("link", name="board/wells").click()
    column(theirs, 1).first.click()
    expect(theirs.get_by_label("New value")).to_have_count(0)
    assert theirs.evaluate("document.documentElement.scrollWidth") == 360
    site.client.purge_records(name, key="2")
    wait_for(
        "the purge", lambda: partner.client.save_dataset("board/wells", io.BytesIO()).held == 1
    )
    expect(column(theirs, 1)).to_have_text(["North"], timeout=30_000)


def test_an_offer_tells_of_a_filter_not_in_force_and_of_rows_without_a_key(site, console, domain):
    site.client.sync_dataset(name := f"{domain}/keyless", WELLS.encode())
    visit(page := console(site), f"datasets/share?name={name}")
    page.get_by_label("The partner's site id").fill(identity(3).site)
    page.get_by_label("well", exact=True).check()
    page.get_by_label("Value", exact=True).fill("1")
    press(page, "Review the offer…")
    says(page, "A filter is typed but not in force")
    page.get_by_label("Which rows").select_option("ticks")
    page.get_by_label("Share row 1").check()
    page.get_by_label("May the partner pass it on?").select_option("public")
    page.get_by_label("Purpose").fill("Research")
    press(page, "Review the offer…")
    says(page, "cannot be made public. Empty “Purpose”")
    page.get_by_label("Purpose").fill("")
    press(page, "Review the offer…")
    agree(page, "Cancel", "1 row with well", "has no key, so a ticked row is withdrawn")


def test_markup_stays_text_and_a_reader_can_change_nothing(site, console, domain):
    text = f"{MARKUP},__proto__\n{MARKUP},{MARKUP}\n".encode()
    site.client.sync_dataset(name := f"{domain}/marked", text, key=MARKUP, format="csv")
    page = opened(console(site, site.client.create_token("r", "read", domains=domain).secret), name)
    expect(column(page, 2)).to_have_text(MARKUP)
    stays_text(page, 4)
    expect(page.locator(".heading .button")).to_have_count(0)
    page.get_by_role("link", name="History").click()
    press(page, "Changes")
    stays_text(page, 2)
    expect(page.get_by_role("button", name="Undo…")).to_have_count(0)

    page = console(site, site.client.create_token("w", "publish", domains=domain).secret)
    visit(page, "publish/dataset")
    drop_file(page, "marked.csv", text + b"a,b\n")
    stays_text(page, 3)
    page.get_by_label("Type of __proto__").select_option("year")
    says(page, "is not a year")
    page.get_by_label("Type of __proto__").select_option("string")
    press(page, "Sign this version…")
    agree(page, "Sign the version")
    says(page, "The version is signed: 1 added")

// Searching and filtering a dataset's rows, all of which the site does.

import { ask } from "../../api.js";
import { fill, h } from "../../dom.js";
import { field, input, latestOnly, select } from "../../forms.js";
import { failure } from "../../parts.js";
import { count } from "../../words.js";
import { grid, PAGE_ROWS } from "./grid.js";
import { route } from "./names.js";

const SIGNS = {
  "=": "is",
  "!=": "is not",
  "<": "is below",
  "<=": "is at most",
  ">": "is above",
  ">=": "is at least",
};

/** A filter is a column, a sign and a value. */
export const condition = ([column, sign, value]) =>
  `"${column}" ${sign} "${value.replaceAll('"', '""')}"`;

/** The filters that an address holds. */
export function filtersIn(given) {
  const [columns, signs, values] = ["column", "test", "value"].map((name) => given.getAll(name));
  return values.map((value, at) => [columns[at], signs[at], value]);
}

/** The parameters by which an address holds a search and filters. */
export function inAddress(search, filters) {
  const [column, test, value] = [0, 1, 2].map((at) => filters.map((one) => one[at]));
  return { search: search || null, column, test, value };
}

export const inWords = ([column, sign, value]) => `${column} ${SIGNS[sign]} ${value}`;

function inline(text, work, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    work();
  };
  return h("form.tools", { onsubmit }, fields, h("button", text));
}

export function searchForm(words, onsearch) {
  const control = input({ type: "search", value: words, maxlength: 1000 });
  return inline(
    "Search",
    () => onsearch(control.value.trim()),
    field("Words in any cell", control),
  );
}

/**
 * A form that adds to the list `filters`, and a button for each that removes it. `isPending` tells
 * whether a filter is typed but not added.
 */
export function filterForm(names, filters, onchange) {
  const column = select(names.map((name) => [name, name]));
  const [sign, value] = [select(Object.entries(SIGNS)), input({ required: true })];
  const chips = h("div.actions");
  function changed() {
    draw();
    onchange();
  }
  function draw() {
    const remove = (at) => () => changed(filters.splice(at, 1), value.focus());
    const chip = (one, at) =>
      h(
        "button.small.chip",
        { type: "button", "aria-label": `Remove the filter ${inWords(one)}`, onclick: remove(at) },
        h("bdi", inWords(one)),
        " ×",
      );
    fill(chips, filters.map(chip));
  }
  function add() {
    filters.push([column.value, sign.value, value.value.trim()]);
    value.value = "";
    changed();
  }
  draw();
  const fields = [field("Column", column), field("Test", sign), field("Value", value)];
  const isPending = () => value.value.trim() !== "";
  return { form: inline("Add filter", add, fields), chips, isPending };
}

/**
 * A place for rows, and a function that fills it. `asking()` gives the request, or else words to
 * show in its place. `showing(page)` gives the options of the grid.
 */
export function rowsPlace(dataset, signal, asking, showing) {
  const place = h("div.stack.rows");
  let replaced = new AbortController();
  const run = latestOnly(async (isLatest) => {
    const asked = asking();
    const load = (offset) => {
      const json = { source: dataset.source, ...asked, offset, limit: PAGE_ROWS };
      return ask(route(dataset, "/rows"), { json, signal });
    };
    const page = typeof asked === "string" ? null : await load(0).catch((error) => error);
    if (!isLatest() || signal.aborted) return;
    const sorter = place.contains(document.activeElement) && document.activeElement.closest("th");
    place.ariaBusy = null;
    if (!page) return fill(place, h("p.quiet", asked));
    if (page instanceof Error) return fill(place, failure(page));
    const shown = AbortSignal.any([signal, replaced.signal]);
    const options = { load, signal: shown, onstale: refresh, ...showing(page) };
    const none = `No row matches, of ${count(page.copy.held, "row")}.`;
    fill(place, page.matching ? grid(page, options) : h("p.quiet", { role: "status" }, none));
    if (sorter) place.querySelector("[aria-sort] button")?.focus();
  });
  function refresh() {
    replaced.abort();
    replaced = new AbortController();
    place.ariaBusy = "true";
    run();
  }
  fill(place, h("p.quiet", "Reading the rows…"));
  refresh();
  return { place, refresh };
}

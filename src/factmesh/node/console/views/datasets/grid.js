// A table of any length. Only the rows in sight are elements, and only a few pages are in memory.

import { fill, h } from "../../dom.js";
import { textarea } from "../../forms.js";
import { failure, poll } from "../../parts.js";
import { count, number } from "../../words.js";
import { typeName } from "./names.js";

export const PAGE_ROWS = 100;
const KEPT_PAGES = 8;
const MOST_COLUMNS = 200;
const LONGEST_CELL = 500;
// In pixels. Browsers cut off much taller elements, so a long table moves by less for each row.
const [ROW, HEAD, SCROLLBAR, TALLEST] = [34, 50, 14, 8_000_000];
const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

const isNumeric = (type) => ["integer", "number"].includes(type);

function head({ columns, key, rows }, { lead, sort, descending, onsort }) {
  const cells = columns.slice(0, MOST_COLUMNS).map(([name, type], at) => {
    const order = name === sort && (descending ? "descending" : "ascending");
    const label = typeName(type) + (key.includes(name) ? " · key" : "");
    const words = [h("bdi", name), h("small", label)];
    const cell = h(
      `th.${isNumeric(type) ? "numeric" : ""}`,
      { scope: "col", "aria-sort": order, title: name },
      onsort ? h("button", { type: "button", onclick: () => onsort(name) }, words) : words,
    );
    const longest = Math.max(
      name.length + 2,
      label.length - 2,
      8,
      ...rows.map((row) => row.cells[at]?.length ?? 0),
    );
    cell.style.width = `${Math.min(longest, 36) + 3}ch`;
    return cell;
  });
  return h("thead", h("tr", lead && h("th.lead", { scope: "col" }, lead.title), cells));
}

/**
 * Shows the rows of which `page` is the first page. The options are:
 * - `load(offset)`, which gives another page, and `onstale()`, for when the rows have changed;
 * - `signal`, which aborts when the table is no longer shown;
 * - `start`, the first row in sight, and `onmove(first)`; `most`, how many rows are in sight;
 * - `lead`, a first column with a `title` and a `cell(row, index)`;
 * - `hint`, a sentence below the rows;
 * - `sort`, `descending` and `onsort(column)`; `onedit(row, columnIndex, value)`.
 */
export function grid(page, options) {
  const { load, signal, onstale, onmove, onedit, lead, label } = options;
  const total = page.matching;
  const columns = page.columns.slice(0, MOST_COLUMNS);
  const fitting = Math.max(8, Math.floor((innerHeight - 380) / ROW));
  const shown = Math.min(total, options.most ?? fitting);
  const last = total - shown;
  const travel = Math.min(last * ROW, TALLEST);
  const within = (value, most) => Math.max(0, Math.min(value, most));
  const pages = new Map([[0, page.rows]]);
  const rowAt = (index) => pages.get(Math.floor(index / PAGE_ROWS))?.[index % PAGE_ROWS];
  let first = within(options.start ?? 0, last);
  let active = [first, 0];
  let loading = false;
  const isStale = (next) => next.version.cid !== page.version.cid || next.matching !== total;

  const body = h("tbody", { onclick, onkeydown });
  const about = { role: "grid", "aria-label": label, "aria-rowcount": total + 1 };
  const pane = h("div.pane", h("table", about, head(page, options), body));
  const scroller = h("div.grid", { onscroll }, h("div", pane));
  const [place, trouble] = [h("small"), h("div")];
  const height = HEAD + shown * ROW + SCROLLBAR;
  scroller.style.height = pane.style.height = `${height}px`;
  scroller.firstChild.style.height = `${height + travel}px`;

  function line(index) {
    const row = rowAt(index);
    const cells = columns.map(([, type], at) => {
      const text = row?.cells[at]?.slice(0, LONGEST_CELL);
      return h(`td.${isNumeric(type) ? "numeric" : ""}`, { tabindex: -1, title: text }, text);
    });
    const start = lead && h("th.lead", { scope: "row" }, row && lead.cell(row, index));
    return h("tr", { "aria-rowindex": index + 2, "aria-busy": !row && "true" }, start, cells);
  }
  const activeCell = () => body.rows[active[0] - first].querySelectorAll("td")[active[1]];
  function draw(focus = body.contains(document.activeElement)) {
    fill(
      body,
      Array.from({ length: shown }, (_, at) => line(first + at)),
    );
    active[0] = first + within(active[0] - first, shown - 1);
    activeCell().tabIndex = 0;
    if (focus) activeCell().focus({ preventScroll: true });
    const cut = page.columns.length - columns.length;
    fill(
      place,
      `Rows ${number(first + 1)} to ${number(first + shown)} of ${number(total)}, in ${count(page.columns.length, "column")}.`,
      cut > 0 && ` Only a download has the last ${count(cut, "column")}.`,
      onedit && " Click a cell to correct it.",
      options.hint && ` ${options.hint}`,
    );
    fetchMissing();
  }
  /** Asks for one page at a time, so that dragging the scroll bar skips the pages on its way. */
  async function fetchMissing() {
    const missing = [first, first + shown - 1].find((index) => !rowAt(index));
    if (loading || missing === undefined) return;
    loading = true;
    const wanted = Math.floor(missing / PAGE_ROWS);
    try {
      const next = await load(wanted * PAGE_ROWS);
      if (isStale(next)) return onstale();
      pages.set(wanted, next.rows);
      if (pages.size > KEPT_PAGES) pages.delete(pages.keys().next().value);
      fill(trouble);
      loading = false;
      draw();
    } catch (error) {
      loading = false;
      fill(trouble, failure(error));
    }
  }
  /** Asks for the rows in sight again and forgets the others, so that no purged row stays. */
  async function recheck() {
    if (loading || body.querySelector("textarea")) return;
    const inSight = () => [first, first + shown - 1].map((index) => Math.floor(index / PAGE_ROWS));
    try {
      for (const wanted of new Set(inSight())) {
        if (isStale(await load(wanted * PAGE_ROWS))) return signal.aborted || onstale();
      }
    } catch (error) {
      if (error.status === 404 && !signal.aborted) onstale();
    }
    for (const kept of pages.keys()) if (!inSight().includes(kept)) pages.delete(kept);
  }
  function onscroll() {
    const now = within(Math.round((scroller.scrollTop / travel) * last) || 0, last);
    if (now === first) return;
    first = now;
    draw();
    onmove?.(first);
  }
  const scroll = () => (scroller.scrollTop = (first / last) * travel || 0);
  function moveTo(row, column) {
    active = [within(row, total - 1), within(column, columns.length - 1)];
    first = Math.max(active[0] - shown + 1, Math.min(first, active[0]));
    scroll();
    draw(true);
    activeCell().scrollIntoView({ block: "nearest", inline: "nearest" });
    onmove?.(first);
  }
  function edit() {
    const [row, column] = [rowAt(active[0]), active[1]];
    if (!onedit || !row) return;
    const name = `New value of ${columns[column][0]}`;
    const control = textarea(
      { rows: 1, "aria-label": name, enterkeyhint: "done" },
      row.cells[column],
    );
    const old = control.value;
    control.addEventListener("keydown", (event) => {
      const isDone = event.key === "Enter" && !event.shiftKey && !event.isComposing;
      if (!isDone && event.key !== "Escape") return;
      event.preventDefault();
      if (isDone && control.value !== old) onedit(row, column, control.value);
      else draw(true);
    });
    fill(activeCell(), control);
    control.focus({ preventScroll: true });
    control.select();
  }
  function onclick({ target }) {
    if (!target.matches("td") || !getSelection().isCollapsed) return;
    moveTo(first + target.parentNode.sectionRowIndex, target.cellIndex - Boolean(lead));
    edit();
  }
  function onkeydown(event) {
    if (!event.target.matches("td")) return;
    const far = { PageUp: [-shown, 0], PageDown: [shown, 0], Home: [-total, 0], End: [total, 0] };
    const step = STEPS[event.key] ?? far[event.key];
    if (!step && event.key !== "Enter") return;
    event.preventDefault();
    if (step) moveTo(active[0] + step[0], active[1] + step[1]);
    else edit();
  }

  // An element cannot be scrolled until it is in the page.
  const placed = new ResizeObserver(() => {
    if (!scroller.isConnected) return;
    placed.disconnect();
    if (first) scroll();
  });
  placed.observe(scroller);
  poll(signal, recheck);
  draw();
  return [trouble, scroller, place];
}

// Components shared by the views.

import { request } from "./api.js";
import { fill, h, save } from "./dom.js";
import { capital, message, number } from "./words.js";

const TONES = {
  good: ["current", "active", "connected", "passed", "ok", "running"],
  warn: ["offered", "waiting", "not yet valid", "not connected", "held", "paused"],
  bad: ["retracted", "distrusted", "failed", "refused", "missing", "corrupt", "unreadable"],
};
const MOST_ROWS = 500;

export function badge(word, tone) {
  tone ??= Object.keys(TONES).find((one) => TONES[one].includes(word)) ?? "";
  return h(`span.badge.${tone}`, capital(word));
}

export function heading(title, lead, ...actions) {
  document.title = `${title} · factmesh`;
  const words = h("div", h("h1", { tabindex: -1 }, title), lead && h("p.quiet", lead));
  return h("header.heading", words, h("div.actions", actions));
}

export const back = (href, text) => h("a.back", { href }, `← ${text}`);

export const card = (title, ...body) => h("section.card", title && h("h2", title), body);

export const empty = (title, advice, ...actions) =>
  h("div.empty", h("h2", title), h("p", advice), h("div.actions", actions));

export const go = (href, text, look = "") => h(`a.button.${look}`, { href }, text);

export const note = (tone, title, ...body) =>
  h(`div.note.${tone}`, { role: tone === "bad" ? "alert" : "status" }, h("strong", title), body);

export const failure = (error) => note("bad", "That did not work", h("p", message(error.message)));

export const bullets = (items) =>
  h(
    "ul",
    items.filter(Boolean).map((one) => h("li", one)),
  );

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h(
    "dl",
    given.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export const tile = (name, value, ...more) =>
  h(
    "div.tile",
    h("span.quiet", name),
    h("strong", typeof value === "number" ? number(value) : value),
    more,
  );

/** A table. A column named with a leading # is numeric. On narrow screens rows become blocks. */
export function table(columns, items, cellsOf) {
  const kinds = columns.map((name) => (name[0] === "#" ? "numeric" : ""));
  const names = columns.map((name) => name.replace(/^#/, ""));
  const cell = (value, at) =>
    h(
      `td.${kinds[at]}`,
      { "data-name": names[at] },
      h("div", typeof value === "number" ? number(value) : value),
    );
  const head = h(
    "tr",
    names.map((name, at) => h(`th.${kinds[at]}`, { scope: "col" }, name)),
  );
  const body = h("tbody");
  const more = h("button", { type: "button", onclick: extend });
  function extend() {
    const rows = items.slice(body.children.length, body.children.length + MOST_ROWS);
    body.append(...rows.map((item) => h("tr", cellsOf(item).map(cell))));
    more.hidden = body.children.length === items.length;
    more.textContent = `Show more (${number(items.length - body.children.length)} left)`;
  }
  extend();
  return h("div.table", h("table", h("thead", head), body), more);
}

/** Repeats `work` until `signal` aborts, except in a hidden tab or behind a dialog. */
export function poll(signal, work, seconds = 3) {
  async function again() {
    if (signal.aborted) return;
    const began = performance.now();
    if (!document.hidden && !document.querySelector("dialog[open]")) await work();
    // A site that is slow to answer is asked less often, so that polling does not add to its load.
    setTimeout(again, Math.max(seconds * 1000, Math.min(30_000, 5 * (performance.now() - began))));
  }
  setTimeout(again, seconds * 1000);
}

/** Polls `load` and redraws when its result changes. Resolves after the first drawing. */
export async function live(signal, load, draw, seconds = 2) {
  const place = h("div.stack");
  const trouble = h("div");
  let shown;
  async function refresh() {
    const data = await load();
    fill(trouble);
    const selecting = !getSelection().isCollapsed && place.contains(getSelection().anchorNode);
    if (selecting || JSON.stringify(data) === shown) return;
    shown = JSON.stringify(data);
    const stops = () => [...place.querySelectorAll("a, button, textarea")];
    const name = (one) => one.getAttribute("href") ?? one.textContent;
    const focused = place.contains(document.activeElement) && name(document.activeElement);
    // Unchanged blocks are kept, so that clicks are not lost and screen readers stay quiet.
    const blocks = [...h("div", draw(data)).children];
    for (const old of [...place.children].slice(blocks.length)) old.remove();
    blocks.forEach((block, at) => {
      const old = place.children[at];
      if (!old) place.append(block);
      else if (!old.isEqualNode(block)) old.replaceWith(block);
    });
    if (place.contains(document.activeElement)) return;
    stops()
      .find((one) => name(one) === focused)
      ?.focus({ preventScroll: true });
  }
  function complain(error) {
    if (!trouble.firstChild)
      fill(trouble, note("bad", "This is out of date", h("p", message(error.message))));
  }
  await refresh();
  poll(signal, () => refresh().catch(complain), seconds);
  return [trouble, place];
}

/** Saves one of the site's replies as a file. */
export const download = async (name, target, options) =>
  save(name, await (await request(target, options)).blob());

let pending = null;

/** Goes to a view, or redraws the current one, with a note of what was just done. */
export function show(hash, done) {
  pending = done;
  if (location.hash === hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
}

export function takeNote() {
  const taken = pending;
  pending = null;
  return taken;
}

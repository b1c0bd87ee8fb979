// One crawl: its progress, and then its report.

import { ask, path, request, search } from "../api.js";
import { h } from "../dom.js";
import { action, confirm } from "../forms.js";
import {
  back,
  badge,
  bullets,
  card,
  download,
  facts,
  go,
  heading,
  live,
  note,
  show,
  table,
} from "../parts.js";
import {
  assertionLink,
  assertionPath,
  capital,
  count,
  list,
  localName,
  message,
  number,
  site,
} from "../words.js";
import { shortUrl } from "./crawls.js";

const MOST_FAULTS = 50;
const GRADES =
  "Grounded: reached by content ids alone, so every byte is what was cited. " +
  "Published: reached by way of the web, where a document can change. Secondary: outside the chain.";

/** Draws the site's outline of the report, which the downloaded report draws too. */
function chain(documents, outline) {
  const drawn = new Set(outline.map((entry) => documents[entry.number].url));
  const nameOf = (url) => localName(shortUrl(url));
  function branch(entry) {
    const one = documents[entry.number];
    const citers = (one.cited_by ?? []).filter((url) => drawn.has(url)).map(nameOf);
    const below = outline.filter(({ above }) => above === entry.number);
    return h(
      "li",
      entry.via && h("small", entry.via),
      h(
        `${one.stored ? "a" : "div"}.box.${entry.is_faulty ? "bad" : one.grade}`,
        { title: one.url, href: one.stored && assertionPath(one.stored) },
        h("strong.title", nameOf(one.url)),
        h("small", `${capital(one.grade)} · ${entry.state}`),
        citers.length > 0 && h("small", `Also cited by ${list(citers)}`),
      ),
      below.length > 0 && h("ul", below.map(branch)),
    );
  }
  const part =
    outline.length < documents.length
      ? ` It shows ${outline.length} of ${number(documents.length)} documents.`
      : "";
  return card("Chain of custody", h("ul.tree", branch(outline[0])), h("p.quiet", GRADES + part));
}

function faults(title, listed, total) {
  const code = (text) => text && h("code", text);
  const fault = (one) =>
    h(
      "article",
      h("h3", one.message),
      facts({
        Document: code(one.document),
        About: code(one.focus),
        Property: code(one.path),
        Value: code(one.value),
        "To fix it": message(one.mend),
      }),
    );
  const rest = total - Math.min(listed.length, MOST_FAULTS);
  return (
    total > 0 &&
    card(
      title,
      listed.slice(0, MOST_FAULTS).map(fault),
      rest > 0 && h("p.quiet", `There are ${number(rest)} more. Download the report to read on.`),
    )
  );
}

function reported(report, outline) {
  const faulty = new Set(report.violations.map((one) => one.document));
  const troubleOf = (one) =>
    one.status !== "ok"
      ? one.status
      : faulty.has(one.url)
        ? "does not conform"
        : one.withdrawn
          ? "withdrawn"
          : null;
  const [verdict, ...summary] = report.summary;
  const worstFirst = report.documents.toSorted(
    (a, b) => !a.fails_crawl - !b.fails_crawl || !troubleOf(a) - !troubleOf(b),
  );
  const rows = table(["Document", "Grade", "Status", "Stored as"], worstFirst, (one) => [
    h("code", { title: one.url }, shortUrl(one.url)),
    h("span.whole", capital(one.grade)),
    [
      troubleOf(one) ? badge(troubleOf(one), "bad") : badge("OK", "good"),
      one.signer && h("small", "Signed by ", site(one.signer)),
      [one.reason, one.mend, ...(one.notes ?? [])]
        .filter(Boolean)
        .map((text) => h("small", message(text))),
    ],
    one.stored ? assertionLink(one.stored) : h("span.quiet.whole", "Not stored"),
  ]);
  return [
    note(
      report.complete && report.conforms ? (report.checked === 0 ? "" : "good") : "bad",
      verdict,
      bullets(summary.map(message)),
    ),
    chain(report.documents, outline),
    faults("Faults", report.violations, report.violation_count),
    faults("Warnings", report.warnings, report.warnings.length),
    card("Documents", rows),
  ];
}

export default async function crawl({ id, given, signal }) {
  const here = path`v1/crawls/${id}`;
  const now = await ask(here);
  const outcome = h("div");
  const top = (...actions) => [
    back("#/crawls", "Crawls"),
    heading(`Crawl ${now.id}`, h("code", now.url), actions),
    outcome,
  ];
  const isOver = (one) => !["waiting", "running"].includes(one.state);
  const again = go(`#/crawls${search({ url: now.url, domain: now.domain })}`, "Crawl again");
  const late =
    given.has("late") &&
    note("warn", "It was too late to stop this crawl", h("p", "It had finished reading."));
  if (now.state === "done") {
    const page = () =>
      download(`crawl-${now.id}.html`, `${here}/report`, { headers: { Accept: "text/html" } });
    return [
      top(again, action("Download the report", outcome, page)),
      late,
      reported(...(await Promise.all([ask(`${here}/report`), ask(`${here}/outline`)]))),
    ];
  }
  if (isOver(now)) {
    return [
      top(again),
      note(
        now.state === "failed" ? "bad" : "",
        `The crawl ${now.state === "failed" ? "has failed" : "was stopped"}`,
        now.known > 0 && h("p", `It had read ${now.read} of ${count(now.known, "document")}.`),
        now.outcome && h("p", message(now.outcome)),
      ),
    ];
  }
  async function stop() {
    const consequences = ["It leaves no report.", "You can start it again."];
    if (!(await confirm("Stop this crawl?", consequences, "Stop it", "danger"))) return;
    await request(here, { method: "DELETE" }).catch((error) => {
      if (error.status !== 409) throw error;
      show(path`#/crawls/${id}?late`);
    });
  }
  function progress(one) {
    if (isOver(one) && !signal.aborted) show(location.hash);
    const bar = h("progress", {
      value: one.known ? one.read : null,
      max: one.known || null,
      "aria-label": "Documents read",
    });
    return card(
      capital(one.stage ?? one.state),
      bar,
      h(
        "p.quiet",
        `${number(one.read)} of ${number(one.known)} documents are read. It goes on if you leave this page.`,
      ),
    );
  }
  return [
    top(action("Stop…", outcome, stop, "danger")),
    late,
    await live(signal, () => ask(here), progress, 0.5),
  ];
}

// Pages of assertions, the newest first.

import { ask, may, search } from "../api.js";
import { h } from "../dom.js";
import { field, form, input, select } from "../forms.js";
import { badge, card, empty, go, heading, show, table } from "../parts.js";
import { holdings } from "../sharing.js";
import { assertionPath, domainName, number, short, site, time } from "../words.js";

export function gist(one) {
  if (one.retracts) return `${one.replaced_by ? "Replaces" : "Retracts"} ${short(one.retracts)}`;
  return (
    one.summary || `${one.state === "gone" ? "Removed assertion" : "Assertion"} ${short(one.cid)}`
  );
}

export default async function assertions({ given }) {
  const [domain, source, before] = ["domain", "source", "before"].map((name) => given.get(name));
  const [held, page] = await Promise.all([
    holdings(),
    ask("v1/assertions", { parameters: { domain, source, before } }),
  ]);
  const top = heading("Assertions", "Each is one signed claim. The latest to arrive come first.");
  if (!page.assertions.length && !domain) {
    const advice = "What is published here or received from partners will be listed on this page.";
    return [
      top,
      empty(
        "There are no assertions yet",
        advice,
        may("publish") && go("#/publish", "Publish a file", "primary"),
      ),
    ];
  }
  const options = held.map((one) => [
    search({ domain: one.name, source: one.source }),
    `${domainName(one)}: ${number(one.assertions)}`,
  ]);
  const chooser = select([["", "All domains"], ...options], search({ domain, source }));
  const cid = input({ placeholder: "bafkrei…" });
  const find = () =>
    show(
      cid.value.trim()
        ? assertionPath(cid.value.trim().replace("ipfs://", ""))
        : `#/assertions${chooser.value}`,
    );
  const filter = form(
    "Show",
    find,
    h("div.row", field("Domain", chooser), field("Or one id (CID)", cid)),
  );
  filter.classList.add("inline");
  const rows = table(["Says", "Domain", "From", "Issued", "State"], page.assertions, (one) => [
    h("a.gist", { href: assertionPath(one.cid) }, gist(one)),
    h("span.whole", one.domain),
    site(one.source),
    time(one.issued),
    badge(one.state),
  ]);
  const to = (older, text) => go(`#/assertions${search({ domain, source, before: older })}`, text);
  return [
    top,
    filter,
    page.assertions.length
      ? card(null, rows)
      : empty("This domain holds nothing", "Choose another one."),
    h("div.actions", before && to(null, "Newest"), page.older && to(page.older, "Older")),
  ];
}

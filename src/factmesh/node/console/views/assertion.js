// One assertion: what it says, its signature, versions and custody, and retracting it.

import { ask, may, me, path, search } from "../api.js";
import { h } from "../dom.js";
import { action, confirm, copier } from "../forms.js";
import {
  back,
  badge,
  card,
  download,
  facts,
  go,
  heading,
  note,
  poll,
  show,
  table,
} from "../parts.js";
import {
  assertionLink,
  assertionPath,
  capital,
  count,
  iri,
  localName,
  message,
  number,
  short,
  site,
  siteName,
  time,
} from "../words.js";
import { gist } from "./assertions.js";
import { custody, deliveries } from "./custody.js";
import { eraseRow } from "./datasets/erase.js";
import { datasetPath } from "./datasets/names.js";

const STATES = {
  retracted: "Its source has retracted it, so it is in no query's answer.",
  superseded: "A newer version has taken its place.",
  expired: "Its period of validity is over.",
  "not yet valid": "Its period of validity has not begun.",
  distrusted: "This site distrusts the key that signed it, and hides what it says.",
};
const KEYS = {
  retired: "The source has since moved to a new key, which is routine.",
  stolen: "The source has since declared this key stolen. Ask the source if you are in doubt.",
  distrusted: "This site distrusts the key.",
};

function verdict({ state, key_state: keyState, reason }, source) {
  if (state === "gone")
    return note(
      "",
      "Its content is no longer stored",
      h("p", "It has aged out or was purged, so its signature cannot be checked."),
    );
  if (state === "invalid") {
    return note(
      "bad",
      "The signature is not valid",
      h("p", message(reason), " The copy on this site is damaged. Tell the administrator."),
    );
  }
  const signer = source === me.site ? "this site" : siteName(source);
  const text = `Checked just now: ${signer} signed it, and nothing in it has changed. ${KEYS[keyState] ?? ""}`;
  return note(
    ["stolen", "distrusted"].includes(keyState) ? "warn" : "good",
    "The signature is valid",
    h("p", text),
  );
}

/** An N-Triples term. A very long one comes cut short, and is shown as it is. */
function term(text) {
  if (/^<.*>$/s.test(text)) return iri(text.slice(1, -1), localName(text.slice(1, -1)));
  if (text.startsWith("_:")) return h("span.quiet", `Item ${Number(text.slice(3)) + 1}`);
  const [, quoted, suffix] = text.match(/^(".*")(@[\w-]+|\^\^<[^"]*>)?$/s) ?? [];
  try {
    const value = JSON.parse(quoted);
    // A double is signed as 6.14E1.
    return h(
      "bdi.message",
      { title: suffix },
      suffix?.endsWith("#double>") && isFinite(value) ? String(Number(value)) : value,
    );
  } catch {
    return text;
  }
}

function content({ statements, triples }) {
  const telling = statements.filter(([, , value]) => value !== "<urn:factmesh:Message>");
  const single =
    new Set(statements.map(([about]) => about)).size === 1 && statements[0][0].startsWith("_:");
  const rows = single
    ? h(
        "dl",
        telling.map(([, property, value]) => [h("dt", term(property)), h("dd", term(value))]),
      )
    : table(["About", "Property", "Value"], telling, (statement) => statement.map(term));
  const rest =
    triples > statements.length &&
    h(
      "p.quiet",
      `These are the first ${statements.length} of ${number(triples)} statements. Download it to see all.`,
    );
  return triples > 0 && card("What it says", rows, rest);
}

function versions(all, cid) {
  const rows = table(["Version", "Issued", "State"], all.toReversed(), ({ cid: id, assertion }) => [
    id === cid
      ? [h("span.gist", gist(assertion)), h("small", "This version")]
      : assertion
        ? h("a.gist", { href: assertionPath(id) }, gist(assertion))
        : h("code", short(id)),
    time(assertion?.issued),
    badge(assertion?.state ?? "not here"),
  ]);
  return card("Versions", all.length > 1 ? rows : h("p.quiet", "This is the only version."));
}

function recipients({ explained, complete, isPublic, streams, onward }, cid) {
  const rows = table(["Partner", "Outcome"], explained, ({ contract, carrier, reason }) => [
    h("a", { href: path`#/contracts/${contract.id}` }, site(contract.partner)),
    [
      carrier.cid !== cid && [
        h("a", { href: assertionPath(carrier.cid) }, `As derived in ${carrier.domain}`),
        ": ",
      ],
      message(reason),
    ],
  ]);
  const others = [
    isPublic && "Its domain is public, so anyone may take it.",
    ...streams.map((one) => `Its domain goes to the readers of the NDN stream ${one}.`),
    ...onward,
  ].filter(Boolean);
  return card(
    "Who gets it",
    others.map((text) => h("p", text)),
    explained.length ? rows : !others.length && h("p.quiet", "No contract covers its domain."),
    !complete &&
      h("p.quiet", `Only ${count(explained.length, "contract")} are shown. Contracts lists them all.`),
  );
}

async function retract({ cid }) {
  const consequences = [
    "It stops counting in queries and plots, and so does all that was derived from it.",
    "Every partner that received it is told. They keep their copy, marked as retracted.",
    "Its content is not erased. If it must be, ask the administrator to purge it.",
    "This cannot be undone. You can publish the same content again.",
  ];
  if (!(await confirm("Retract this assertion?", consequences, "Retract it", "danger"))) return;
  await ask(path`v1/assertions/${cid}/retract`, { method: "POST" });
  show(assertionPath(cid), note("good", "The assertion is retracted"));
}

export default async function assertion({ id, signal }) {
  const load = () => ask(path`v1/assertions/${id}/record`);
  const record = await load();
  const { assertion: it, signature } = record;
  poll(signal, async () => {
    const isStale = await load().then(
      (now) => now.assertion.state !== it.state,
      (error) => error.status === 404,
    );
    if (isStale && !signal.aborted) show(location.hash);
  });
  const delivered = await deliveries(record);
  const outcome = h("div");
  const saving = (name, target, headers) => () => download(name, target, { headers });
  const changeable =
    may("publish") &&
    it.source === me.site &&
    !record.dataset &&
    ["current", "expired", "not yet valid"].includes(it.state);
  const dataset = { name: record.dataset, source: it.source };
  const erasable =
    me.owner &&
    record.dataset &&
    it.source === me.site &&
    !it.retracts &&
    it.kind !== "dataset" &&
    it.state !== "gone" &&
    !delivered.isInView;
  const actions = [
    signature.state === "valid" &&
      action(
        "Download",
        outcome,
        saving(`${it.cid}.jsonld`, path`v1/assertions/${it.cid}`, {
          Accept: "application/ld+json",
        }),
      ),
    record.dataset && go(datasetPath(dataset), "Open its dataset"),
    erasable && action("Erase this row…", outcome, () => eraseRow(dataset, it.cid), "danger"),
    changeable && go(`#/publish${search({ supersedes: it.cid })}`, "New version"),
    changeable && action("Retract…", outcome, () => retract(it), "danger"),
  ];
  const files = Object.entries(record.attachments).map(([cid, name]) =>
    action(name || short(cid), outcome, saving(name || cid, path`v1/objects/${cid}`), "small"),
  );
  const about = facts({
    State: [badge(it.state), " ", STATES[it.state]],
    [it.replaced_by ? "Replaces" : "Retracts"]: it.retracts && assertionLink(it.retracts),
    "New version": it.replaced_by && assertionLink(it.replaced_by),
    Domain: it.domain,
    Dataset: record.dataset,
    Kind: capital(it.kind),
    Issued: time(it.issued),
    "Valid from": time(record.valid_from),
    "Valid until": time(record.valid_until),
    Source: it.source === me.site ? "This site" : h("code", it.source),
    "Signing key": signature.key !== it.source && h("code", signature.key),
    Files: files.length > 0 && h("div.actions", files),
    Id: [h("code", it.cid), " ", copier(it.cid)],
  });
  return [
    back(
      `#/assertions${search({ domain: it.domain, source: it.source })}`,
      `Assertions in ${it.domain}`,
    ),
    heading(
      it.retracts ? "Notice" : "Assertion",
      [badge(it.state), " ", h("bdi", gist(it))],
      actions,
    ),
    outcome,
    verdict(signature, it.source),
    custody(record, delivered),
    content(record),
    !it.retracts && versions(record.versions, it.cid),
    me.owner && it.state !== "gone" && recipients(delivered, it.cid),
    card("Details", about),
  ];
}

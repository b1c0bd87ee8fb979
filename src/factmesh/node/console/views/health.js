// The overview: what needs attention, rates, and who gets each domain.

import { ask, may, me, path, search } from "../api.js";
import { audience, outlets, waysOut } from "../audience.js";
import { h } from "../dom.js";
import { copier, more } from "../forms.js";
import {
  badge,
  bullets,
  card,
  empty,
  facts,
  go,
  heading,
  live,
  note,
  table,
  tile,
} from "../parts.js";
import { currentCount, currentHoldings } from "../sharing.js";
import { bytes, count, domainName, list, message, number, site, siteName, time } from "../words.js";
import { absence, isAway, undelivered } from "./contracts.js";
import { datasetPath } from "./datasets/names.js";
import { meter, rateTiles } from "./rates.js";

const LOW_DISK_BYTES = 1e9;
const SHOWN_RECEIVERS = 4;

const isUnfinished = (recovery) =>
  recovery &&
  (recovery.key_outdated ||
    ["awaited", "held_domains", "held_tokens", "restored_records", "lost_views"].some(
      (name) => recovery[name].length,
    ));

function worries({ status, shared, recovery, cluster, waiting, erasures, free }) {
  const about = (one) =>
    h(
      "a",
      { href: path`#/contracts/${one.id}` },
      `${list(one.domains)} with ${siteName(one.partner)}`,
    );
  const troubled = (shared?.contracts ?? []).filter(
    (one) => isAway(one) || (one.state === "active" && one.last_error),
  );
  const trouble = (one) =>
    isAway(one)
      ? [absence(one), " ", undelivered(one), " Ask the partner whether its site is running."]
      : message(one.last_error);
  const requests = erasures.filter((one) => one.state === "waiting").length;
  const full = Object.entries(status.stages).filter(
    ([, stage]) => stage.waiting > stage.capacity * 0.8,
  );
  return [
    cluster &&
      !cluster.writable && ["The cluster takes no writes. ", message(cluster.reason ?? "")],
    ...(cluster?.members ?? [])
      .filter((one) => one.state !== "up")
      .map((one) => `The cluster's member ${one.name} is ${one.state}.`),
    isUnfinished(recovery) &&
      message(
        "The site was restored from a backup, and has not fully recovered. The administrator can list the remaining steps with `factmesh recovery`.",
      ),
    free !== null &&
      free < LOW_DISK_BYTES &&
      `The disk has only ${bytes(free)} free. Tell the administrator.`,
    ...troubled
      .slice(0, 10)
      .map((one) => ["The contract for ", about(one), ": ", trouble(one)]),
    troubled.length > 10 && `${number(troubled.length - 10)} more contracts have a problem.`,
    requests > 0 && [
      h("a", { href: "#/erasure" }, count(requests, "erasure request")),
      requests === 1 ? " waits for a decision." : " wait for a decision.",
    ],
    ...(shared?.views ?? [])
      .filter((one) => one.error)
      .map(({ name, error }) => [
        "The view ",
        h("a", { href: datasetPath({ name, source: me.site }) }, name),
        " is not in step, so whoever gets it keeps its old rows. ",
        message(error),
      ]),
    ...(shared?.pipelines ?? [])
      .filter((one) => one.last_error)
      .map((one) => [
        `${one.kind === "rules" ? "The rules" : `The pipeline ${one.name}`} in ${one.domain} (${one.state}): `,
        message(one.last_error),
      ]),
    status.suspended > 0 && [
      `${count(status.suspended, "message waits", "messages wait")} to be published. `,
      waiting && message(waiting),
    ],
    ...full.map(([name]) => `The ${name} queue is nearly full, so senders may be asked to wait.`),
  ].filter(Boolean);
}

/** Those who get one domain, each with a remark. `through` says how other data gets into it. */
function receivers(shared, tokens, { source, name }, through) {
  const { isPublic, partners, invited, streams } = audience(shared, source, name);
  const line = (who, remark) => {
    const remarks = [remark, through && `through ${through}`].filter(Boolean).join(", ");
    return h("div", who, remarks && h("span.quiet", ` (${remarks})`));
  };
  if (isPublic) return [line(badge("public: anyone", "warn"))];
  const covers = (token) =>
    token.domains?.some((one) => one.source === source && one.name === name) ?? !through;
  const readers = tokens.filter((one) => one.rights.includes("read") && !one.held && covers(one));
  return [
    ...partners.map((id) => line(site(id))),
    ...invited.map((id) => line(site(id), "offered")),
    ...streams.map((stream) => line(stream, "NDN stream")),
    ...readers.map((one) => line(one.name, "token")),
  ];
}

function whoGets(shared, tokens, held) {
  const named = [
    ...receivers(shared, tokens, held),
    ...outlets(shared, held.source, held.name).flatMap(({ domain, through }) =>
      receivers(shared, tokens, { source: me.site, name: domain }, through),
    ),
  ];
  if (!named.length) return h("span.quiet", "No partner or token");
  const rest = named.slice(SHOWN_RECEIVERS);
  return [named.slice(0, SHOWN_RECEIVERS), rest.length > 0 && more(`${rest.length} more`, rest)];
}

function held({ domains, shared, tokens }) {
  if (!domains.length) {
    const advice = me.owner
      ? "Publish a file of your own, or accept a partner's offer."
      : "What is published in your domains will show here.";
    const actions = [
      may("publish") && go("#/publish", "Publish a file", "primary"),
      me.owner && go("#/contracts/accept", "Accept an offer"),
    ];
    return empty("There are no assertions yet", advice, actions);
  }
  const columns = ["Domain", "From", "#Current", "Latest", ...(shared ? ["Who gets it"] : [])];
  const rows = table(columns, domains, (one) => [
    h("a", { href: `#/assertions${search({ domain: one.name, source: one.source })}` }, one.name),
    site(one.source),
    currentCount(one),
    time(one.latest),
    ...(shared ? [whoGets(shared, tokens, one)] : []),
  ]);
  return card("What it holds", rows);
}

function members(cluster) {
  const cells = (one) => [
    one.name,
    badge(one.state, one.state === "up" ? "good" : "warn"),
    one.assertions,
    one.lag,
  ];
  return card(
    "The machines of this site",
    table(["Member", "State", "#Assertions", "#Lag"], cluster.members, cells),
  );
}

function draw(data) {
  const { status, shared, rates, free, size } = data;
  const found = worries(data);
  const active = shared?.contracts.filter((one) => one.state === "active");
  return [
    found.length
      ? note(
          "warn",
          `${count(found.length, "thing needs", "things need")} attention`,
          bullets(found),
        )
      : note(
          "good",
          me.owner ? "The site is running, and nothing needs attention" : "The site is running",
        ),
    h(
      "div.tiles",
      may("read") && tile("Current assertions", currentCount(...data.domains)),
      !may("read") && may("monitor") && tile("Entries in the log", status.assertions),
      active && [
        tile("Active contracts", active.length),
        tile(
          "Yet to deliver",
          active.reduce((sum, one) => sum + one.lag, 0),
        ),
      ],
      free !== null &&
        tile("Free on disk", bytes(free), h("small", `The log takes ${bytes(size)}`)),
    ),
    rates && rateTiles(rates),
    may("read") && held(data),
    data.cluster && members(data.cluster),
  ];
}

export default async function health({ signal }) {
  const measure = meter();
  const alone = (error) => (error.status === 404 ? null : Promise.reject(error));
  const clustered = may("monitor") && (await ask("v1/cluster").catch(alone));
  async function load() {
    const [status, domains, shared, tokens, recovery, cluster, measured] = await Promise.all([
      ask("v1/status"),
      currentHoldings(),
      waysOut(),
      me.owner ? ask("v1/tokens") : [],
      me.owner && ask("v1/recovery"),
      clustered && ask("v1/cluster"),
      may("monitor") ? measure() : { free: null },
    ]);
    const waiting = me.owner && status.suspended > 0 && (await ask("v1/suspended"))[0]?.reason;
    const erasures = me.owner ? await ask("v1/erasures") : [];
    const owned = { shared, tokens, recovery, waiting, erasures };
    return { status, domains, cluster, ...owned, ...measured };
  }
  const [status, watched] = await Promise.all([ask("v1/status"), live(signal, load, draw)]);
  const about = facts({
    "Site id": [
      h("code", status.id),
      " ",
      copier(status.id, "Copy the id"),
      h("small", "A partner needs this to offer you data. It is no secret."),
    ],
    Address: status.address && h("code", status.address),
    "Your domains": me.domains && list(me.domains.map(domainName)),
    Version: status.version,
  });
  return [
    heading("Overview", "How the site is doing, what it holds and who gets it."),
    watched,
    card("This site", about),
  ];
}

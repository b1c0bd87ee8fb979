// Lines over time. A line is {name, points}, and a point is [milliseconds, value].

import { fill, h, svg } from "./dom.js";
import { instant } from "./words.js";

const [HEIGHT, TOP, RIGHT, BOTTOM] = [320, 12, 14, 28];
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const SPANS = [1, 5, 15]
  .map((n) => n * 1000)
  .concat(
    [1, 5, 15].map((n) => n * MINUTE),
    [1, 3, 6, 12].map((n) => n * HOUR),
    [1, 2, 7, 14, 30, 91, 365].map((n) => n * DAY),
  );

export const COLOURS = 8;

/** The shortest round span of time that is at least this long. */
export const roundSpan = (least) =>
  SPANS.find((one) => one >= least) ?? Math.ceil(least / SPANS.at(-1)) * SPANS.at(-1);

export function figure(value, digits = 6) {
  const plain = value === 0 || (Math.abs(value) >= 1e-4 && Math.abs(value) < 1e12);
  return value.toLocaleString("en", {
    maximumSignificantDigits: digits,
    notation: plain ? "standard" : "scientific",
  });
}

function extent(values, margin) {
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  return high - low > Math.abs(high) * 1e-13
    ? [low, high]
    : [low - margin(low), high + margin(high)];
}

const steps = (low, high, step) =>
  Array.from(
    { length: Math.floor(high / step) - Math.ceil(low / step) + 1 },
    (_, n) => (Math.ceil(low / step) + n) * step || 0,
  );

function valueTicks(values) {
  const [low, high] = extent(values, (value) => Math.abs(value) / 10 || 1);
  const rough = high / 5 - low / 5;
  const step = [1, 2, 5, 10]
    .map((n) => n * 10 ** Math.floor(Math.log10(rough)))
    .find((one) => one >= rough);
  const first = Math.floor(low / step);
  return Array.from(
    { length: Math.ceil(high / step) - first + 1 },
    (_, n) => (first + n) * step || 0,
  );
}

function timeLabel(at, step) {
  const iso = new Date(at).toISOString();
  if (step >= DAY || at % DAY === 0) return iso.slice(0, 10);
  return iso.slice(11, step >= MINUTE ? 16 : 19);
}

function drawn(lines, times, width) {
  const ticks = valueTicks(lines.flatMap((line) => line.points.map(([, value]) => value)));
  const left = 14 + 7 * Math.max(...ticks.map((one) => figure(one, 13).length));
  const [start, end] = extent(times, () => HOUR);
  const x = (at) => left + ((at - start) / (end - start)) * (width - left - RIGHT);
  const y = (value) =>
    TOP + ((ticks.at(-1) - value) / (ticks.at(-1) - ticks[0])) * (HEIGHT - TOP - BOTTOM);
  const step = roundSpan((end - start) / Math.max(2, (width - left) / 100));
  const shapes = [
    ticks.map((value) => [
      svg("path.rule", { d: `M${left} ${y(value)}H${width - RIGHT}` }),
      svg("text.value", { x: left - 8, y: y(value) + 4 }, figure(value, 13)),
    ]),
    steps(start, end, step)
      .filter((at) => x(at) < width - 32)
      .map((at) => svg("text.when", { x: x(at), y: HEIGHT - 6 }, timeLabel(at, step))),
    lines.map(({ points }, n) => {
      const corners = points.map(([at, value]) => `${x(at).toFixed(1)} ${y(value).toFixed(1)}`);
      const dots = points.length <= 60 && svg("path.dots", { d: `M${corners.join("h0M")}h0` });
      return svg(`g.colour${n}`, svg("path.line", { d: `M${corners.join("L")}` }), dots);
    }),
  ];
  return [shapes, x];
}

/** The pointer and the arrow keys move a cursor, and the legend tells the values under it. */
export function plot(name, lines) {
  const times = [...new Set(lines.flatMap((line) => line.points.map(([at]) => at)))].sort(
    (a, b) => a - b,
  );
  const values = lines.map((line) => new Map(line.points));
  const label = `${name}. The arrow keys move through its values.`;
  const picture = svg("svg", { height: HEIGHT, tabindex: 0, role: "img", "aria-label": label });
  const cursor = svg("path.cursor");
  const legend = h("div.legend", { "aria-live": "polite" });
  let [chosen, x] = [times.length - 1, () => 0];
  function point(index) {
    chosen = Math.max(0, Math.min(times.length - 1, index));
    const at = times[chosen];
    cursor.setAttribute("d", `M${x(at)} ${TOP}V${HEIGHT - BOTTOM}`);
    const entries = lines.map((line, n) =>
      h(
        `span.colour${n}`,
        h("i"),
        h("bdi", line.name),
        h("strong", values[n].has(at) ? figure(values[n].get(at)) : "–"),
      ),
    );
    fill(legend, h("span.quiet", instant(new Date(at).toISOString())), entries);
  }
  picture.addEventListener("pointermove", (event) => {
    const after = times.findIndex((at) => x(at) >= event.offsetX);
    const nearer =
      after > 0 && event.offsetX - x(times[after - 1]) < x(times[after]) - event.offsetX;
    point(after < 0 ? Infinity : after - nearer);
  });
  picture.addEventListener("keydown", (event) => {
    const to = { ArrowLeft: chosen - 1, ArrowRight: chosen + 1, Home: 0, End: Infinity }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    point(to);
  });
  new ResizeObserver(([{ contentRect }]) => {
    if (!contentRect.width) return;
    const [shapes, scale] = drawn(lines, times, contentRect.width);
    x = scale;
    fill(picture, shapes, cursor);
    point(chosen);
  }).observe(picture);
  return h("div.plot", picture, legend);
}

/** A small line with no axes, whose newest value is at the right. */
export function spark(values, room) {
  const top = Math.max(1, ...values);
  const corners = values.map(
    (value, n) => `${room - values.length + n + 1} ${29 - (27 * value) / top}`,
  );
  const frame = { viewBox: `0 0 ${room} 30`, preserveAspectRatio: "none", "aria-hidden": "true" };
  const line = corners.length > 0 && svg("path.line", { d: `M${corners.join("L")}` });
  return svg("svg.spark.colour0", frame, svg("path.rule", { d: `M0 29H${room}` }), line);
}

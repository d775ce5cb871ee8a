// A chart of memory over time, as stacked steps, with an optional line of percentages on top.

import { h, svg, textWidth } from "./dom.js";
import { clock } from "./format.js";

const [WIDTH, HEIGHT] = [1000, 100];
const TICKS = [1, 2, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const LABEL_FONT = 11;
const LABEL_GAP = 28;
const SHORTEST_GAP = 5; // seconds; the first and the last sample always come a little late

/** Round local times between two moments, as labels under a chart that is so many pixels wide. */
export function axis(from, to, pixels) {
  const labelWidth = (step) => textWidth(clock(from, step < 60), LABEL_FONT);
  const fits = (step) => (pixels * step) / (to - from) >= labelWidth(step) + LABEL_GAP;
  const step = TICKS.find(fits) ?? Math.ceil((to - from) / 2 / 86400) * 86400;
  const zone = new Date().getTimezoneOffset() * 60;
  const labels = [];
  for (let at = Math.ceil((from - zone) / step) * step + zone; at < to; at += step) {
    const share = (at - from) / (to - from);
    if (pixels * Math.min(share, 1 - share) >= labelWidth(step) / 2)
      labels.push(h("span", { style: `left:${(100 * share).toFixed(2)}%` }, clock(at, step < 60)));
  }
  return h("div", { class: "axis", "aria-hidden": "true" }, labels);
}

/** The stretches, each as its start and its end, that no column covers. */
function gapsIn(columns, from, to) {
  const starts = [from, ...columns.map(({ until }) => until)];
  const ends = [...columns.map(({ at }) => at), to];
  return starts
    .map((start, place) => [start, ends[place]])
    .filter(([start, end]) => end - start > SHORTEST_GAP);
}

/** Each column is `{at, until, parts: [[class, bytes]], percent}`. `limit` draws a dashed level. */
export function chart({ columns, from, to, top, limit, label, pixels }) {
  const x = (at) => +((WIDTH * (Math.min(Math.max(at, from), to) - from)) / (to - from)).toFixed(1);
  const y = (share) => +(HEIGHT * (1 - Math.min(1, share))).toFixed(1);
  const areas = new Map();
  let [line, reached] = ["", null];
  for (const { at, until, parts, percent } of columns) {
    let below = 0;
    for (const [name, bytes] of parts.filter(([, bytes]) => bytes > 0)) {
      const box = `M${x(at)} ${y(below / top)}H${x(until)}V${y((below + bytes) / top)}H${x(at)}z`;
      areas.set(name, (areas.get(name) ?? "") + box);
      below += bytes;
    }
    if (percent != null) line += `${reached === at ? "V" : `M${x(at)} `}${y(percent / 100)}H${x(until)}`;
    reached = percent == null ? null : until;
  }
  const gap = ([start, end]) => {
    const share = (x(end) - x(start)) / WIDTH;
    const style = `left:${(100 * x(start)) / WIDTH}%;width:${100 * share}%`;
    return h("span", { class: "gap", title: "Not measured", style }, share * pixels > 100 && "not measured");
  };
  return h(
    "div",
    { class: "chart" },
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
      svg("path", { class: "grid", d: [25, 50, 75].map((level) => `M0 ${level}H${WIDTH}`).join("") }),
      [...areas].map(([name, d]) => svg("path", { class: `area ${name}`, d })),
      limit && svg("path", { class: "limit", d: `M0 ${y(limit / top)}H${WIDTH}` }),
      line && svg("path", { class: "line", d: line }),
    ),
    axis(from, to, pixels),
    gapsIn(columns, from, to).map(gap),
  );
}

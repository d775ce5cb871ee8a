// A chart of memory over time, as stacked steps, with an optional line of percentages on top.

import { h, svg } from "./dom.js";
import { clock } from "./format.js";

const [WIDTH, HEIGHT] = [1000, 100];
const TICKS = [5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

/** Round local times between two moments, as labels under a chart. */
export function axis(from, to, most) {
  const step =
    TICKS.find((each) => (to - from) / each <= most) ?? Math.ceil((to - from) / most / 86400) * 86400;
  const zone = new Date().getTimezoneOffset() * 60;
  const labels = [];
  for (let at = Math.ceil((from - zone) / step) * step + zone; at < to; at += step) {
    const place = (100 * (at - from)) / (to - from);
    if (place > 4 && place < 96)
      labels.push(h("span", { style: `left:${place.toFixed(2)}%` }, clock(at, step < 60)));
  }
  return h("div", { class: "axis", "aria-hidden": "true" }, labels);
}

/** Each column is `{at, until, parts: [[class, bytes]], percent}`. `limit` draws a dashed level. */
export function chart({ columns, from, to, top, limit, label }) {
  const x = (at) => +((WIDTH * (Math.max(at, from) - from)) / (to - from)).toFixed(1);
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
  return [
    svg(
      "svg",
      {
        class: "chart",
        viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
        preserveAspectRatio: "none",
        role: "img",
        "aria-label": label,
      },
      svg("path", { class: "grid", d: [25, 50, 75].map((level) => `M0 ${level}H${WIDTH}`).join("") }),
      [...areas].map(([name, d]) => svg("path", { class: `area ${name}`, d })),
      limit && svg("path", { class: "limit", d: `M0 ${y(limit / top)}H${WIDTH}` }),
      line && svg("path", { class: "line", d: line }),
    ),
    axis(from, to, 4),
  ];
}

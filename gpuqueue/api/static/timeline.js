// Which job held which GPU.

import { jobHref } from "./address.js";
import { get } from "./api.js";
import { axis } from "./chart.js";
import { colour, hasColour, hue } from "./colours.js";
import { $, h, render, textWidth } from "./dom.js";
import { clock, seconds } from "./format.js";
import { refresher } from "./refresher.js";
import { state } from "./state.js";

const LANE_PIXELS = 22;
const ROW_PIXELS = 66; // lanes grow thinner rather than a row taller than this
const CAPTION_MARGIN = 12;

let names = new Map();
let rows = new Map(); // by UUID: its spans, each with its lane
let complete = true;

export const nameOf = (job) => names.get(job) ?? "";

/** By job. */
export const lanesOn = (uuid) => new Map((rows.get(uuid) ?? []).map(([span, lane]) => [span.job, lane]));

export const loadTimeline = refresher(async () => {
  const timeline = await get("v1/gpus/timeline", { seconds: state.reach });
  const spans = timeline.spans.map((span) => ({
    ...span,
    from: seconds(span.started_at),
    to: span.finished_at ? seconds(span.finished_at) : Infinity,
  }));
  names = new Map(spans.map((span) => [span.job, span.name]));
  const uuids = [...new Set(spans.flatMap((span) => span.assigned_uuids))];
  rows = new Map(
    uuids.map((uuid) => [uuid, inLanes(spans.filter((span) => span.assigned_uuids.includes(uuid)))]),
  );
  complete = timeline.complete;
  for (const placed of rows.values()) colourSpans(placed);
  drawTimeline();
}, 1000);

/** A span's neighbours are those that overlap it, and the two that it follows and precedes in its lane. */
function colourSpans(placed) {
  for (const [place, [span, lane]] of placed.entries()) {
    if (hasColour(span.job)) continue;
    const before = placed.findLast(([, each], at) => each === lane && at < place);
    const after = placed.find(([, each], at) => each === lane && at > place);
    const beside = placed.filter(([other]) => other.from < span.to && span.from < other.to);
    const distance = ([, other]) => Math.abs(other - lane);
    const nearestFirst = [before, after, ...beside].filter(Boolean).sort((a, b) => distance(a) - distance(b));
    colour(
      span.job,
      nearestFirst.map(([other]) => other.job),
    );
  }
}

/** The longest text that fits whole, since a part of an id would be another job's. */
function caption({ job, name }, pixels) {
  const room = pixels - CAPTION_MARGIN;
  return room > 0 && [`${job} ${name}`, String(job)].find((text) => textWidth(text, 12) <= room);
}

/** Puts each span in the first lane that is free when it starts. */
function inLanes(held) {
  const ends = [];
  return held.map((span) => {
    const free = ends.findIndex((end) => end <= span.from);
    const lane = free < 0 ? ends.length : free;
    ends[lane] = span.to;
    return [span, lane];
  });
}

function row(gpu, from, to, pixels) {
  const placed = (rows.get(gpu.uuid) ?? []).filter(([span]) => span.to > from);
  const lanes = 1 + Math.max(0, ...placed.map(([, lane]) => lane));
  const height = Math.min(LANE_PIXELS, ROW_PIXELS / lanes);
  const place = (at) => (100 * (Math.min(Math.max(at, from), to) - from)) / (to - from);
  const bars = placed.map(([span, lane]) => {
    const [left, width] = [place(span.from), place(span.to) - place(span.from)];
    const until = span.to === Infinity ? "" : ` to ${clock(span.to, true)}`;
    return h(
      "a",
      {
        "data-key": `${span.job} ${span.from}`,
        class: `span ${hue(span.job)}${span.failed ? " broke" : ""}`,
        href: jobHref(span.job),
        tabindex: -1, // there may be thousands, and the table leads to the same jobs
        title: `Job ${span.job}, ${span.name} (${span.user}): from ${clock(span.from, true)}${until}${span.failed ? ", failed" : ""}`,
        style: `left:${left.toFixed(2)}%;width:${width.toFixed(2)}%;top:${lane * height}px;--height:${height}px`,
      },
      height > 15 && caption(span, (width / 100) * pixels),
    );
  });
  return [
    h("span", {}, `GPU ${gpu.index}`),
    h("div", { class: "lanes", style: `height:${lanes * height}px` }, bars),
  ];
}

export function drawTimeline() {
  const [from, to] = [state.heardAt - state.reach, state.heardAt];
  const pixels = $(".lanes")?.clientWidth ?? 0;
  $("#past").hidden = !state.machine.gpus.length;
  render(
    $("#timeline"),
    state.machine.gpus.map((gpu) => row(gpu, from, to, pixels)),
    axis(from, to, pixels),
    !complete &&
      h("p", { class: "quiet" }, "There were too many jobs to draw, so the earlier ones are left out."),
  );
}

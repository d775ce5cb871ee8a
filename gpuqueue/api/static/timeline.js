// Which job held which GPU.

import { get } from "./api.js";
import { axis } from "./chart.js";
import { $, h, render } from "./dom.js";
import { clock, duration, hue, seconds } from "./format.js";
import { now, state } from "./state.js";

const LANE_PIXELS = 22;
const ROW_PIXELS = 66; // lanes grow thinner rather than a row taller than this

let names = new Map();
let rows = new Map(); // by UUID: its spans, each with its lane
let complete = true;

export const nameOf = (job) => names.get(job) ?? "";

/** By job. */
export const lanesOn = (uuid) => new Map((rows.get(uuid) ?? []).map(([span, lane]) => [span.job, lane]));

export async function fetchTimeline() {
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

function row(gpu, from, to) {
  const placed = (rows.get(gpu.uuid) ?? []).filter(([span]) => span.to > from);
  const lanes = 1 + Math.max(0, ...placed.map(([, lane]) => lane));
  const height = Math.min(LANE_PIXELS, ROW_PIXELS / lanes);
  const place = (at) => (100 * (Math.min(Math.max(at, from), to) - from)) / (to - from);
  const bars = placed.map(([span, lane]) => {
    const [left, width] = [place(span.from), place(span.to) - place(span.from)];
    const length = duration(Math.min(span.to, to) - span.from);
    return h(
      "a",
      {
        "data-key": `${span.job} ${span.from}`,
        class: `span ${hue(span.job)}${span.failed ? " broke" : ""}`,
        href: `#job=${span.job}`,
        tabindex: -1, // there may be thousands, and the table leads to the same jobs
        title: `Job ${span.job}, ${span.name} (${span.user}): from ${clock(span.from)} for ${length}${span.failed ? ", failed" : ""}`,
        style: `left:${left.toFixed(2)}%;width:${width.toFixed(2)}%;top:${lane * height}px;height:${height}px`,
      },
      width > 2 && height > 15 && `${span.job} ${span.name}`,
    );
  });
  return [
    h("span", {}, `GPU ${gpu.index}`),
    h("div", { class: "lanes", style: `height:${lanes * height}px` }, bars),
  ];
}

export function drawTimeline() {
  const [from, to] = [now() - state.reach, now()];
  $("#past").hidden = !state.machine.gpus.length;
  render(
    $("#timeline"),
    state.machine.gpus.map((gpu) => row(gpu, from, to)),
    axis(from, to, innerWidth > 720 ? 8 : 4),
    !complete &&
      h("p", { class: "quiet" }, "There were too many jobs to draw, so the earlier ones are left out."),
  );
}

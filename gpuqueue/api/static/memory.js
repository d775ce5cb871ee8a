// The chart of one attempt's GPU memory.

import { chart } from "./chart.js";
import { hue } from "./colours.js";
import { h } from "./dom.js";
import { seconds, size } from "./format.js";
import { state } from "./state.js";

/** The figure is the attempt's stored peak. The curve may lack it, since a new daemon starts with no curves. */
export function memory(attempt, curve, pixels) {
  const { job, started_at, finished_at, peak_gpu_mem, charged_gpu_mem: limit } = attempt;
  if (!curve.length) return null;
  const columns = curve.map((each) => ({
    at: seconds(each.at),
    until: seconds(each.until),
    parts: [[hue(job), each.memory]],
  }));
  const [from, to] = [seconds(started_at), finished_at ? seconds(finished_at) : state.heardAt];
  const peak = Math.max(peak_gpu_mem, ...curve.map((each) => each.memory));
  const caption = `peak ${size(peak)}${limit ? `; the dashed line is its share, ${size(limit)}` : ""}`;
  const top = 1.1 * Math.max(peak, limit, 1);
  return h(
    "div",
    {},
    h("div", { class: "heading" }, h("h3", {}, "GPU memory"), h("span", { class: "quiet" }, caption)),
    chart({
      columns,
      from,
      to: Math.max(to, from + 1),
      limit,
      top,
      pixels,
      label: "The job's GPU memory over time",
    }),
  );
}

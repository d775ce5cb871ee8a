// The pieces that describe a job, in the table and in its own view.

import { h } from "./dom.js";
import { expected } from "./format.js";
import { state } from "./state.js";

/** While the daemon does not answer, a job that had not ended may be in any state. */
export function badge({ job, state: words }) {
  const isPast = state.link === "lost" && !job.finished_at;
  return h("span", { class: `badge ${isPast ? "" : job.state}` }, isPast ? `was ${words}` : words);
}

export function expectedStart(job) {
  const moment = job.state === "queued" && state.overview.expected_starts[job.id];
  return moment && expected(moment);
}

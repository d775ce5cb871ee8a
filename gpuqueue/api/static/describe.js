// How a job is put into words, in the table and in its own view.

import { h } from "./dom.js";
import { duration, expected, seconds, sentence } from "./format.js";
import { now, state } from "./state.js";

export const badge = (job) => h("span", { class: `badge ${job.state}` }, job.state);

/** Why it waits, or how it ended. */
export function status(job) {
  if (job.state === "running" && !job.detail) return job.outgrew ? "Uses more memory than its share" : "";
  if (job.reason === "exit") {
    return [job.exit_code && `Exit status ${job.exit_code}`, job.detail]
      .filter(Boolean)
      .map(sentence)
      .join(". ");
  }
  if (job.reason === "hold") return "Until it is released";
  return job.reason === "cancelled" ? "" : sentence(job.detail ?? job.reason?.replace("_", " ") ?? "");
}

export function expectedStart(job) {
  const moment = job.state === "queued" && state.overview.expected_starts[job.id];
  return moment && expected(moment);
}

export const runTime = (job) =>
  job.started_at && duration((job.finished_at ? seconds(job.finished_at) : now()) - seconds(job.started_at));

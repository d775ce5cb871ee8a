// The buttons that cancel, retry, hold and release.

import { call } from "./api.js";
import { h, onClick, toast } from "./dom.js";
import { plural, sentence } from "./format.js";
import { oversees, state } from "./state.js";

const DONE = { hold: "Held", release: "Released", retry: "Queued again", cancel: "Cancelled" };
const OFFERED = {
  queued: ["hold", "cancel"],
  held: ["release", "cancel"],
  running: ["cancel"],
  succeeded: [],
  failed: ["retry"],
  cancelled: ["retry"],
};

function button(action, select, what, risky) {
  const label = sentence(action);
  // Hold and release are one button, which keeps the focus. Cancel must never become retry under a click.
  const key = action === "release" ? "hold" : action;
  const data = {
    "data-key": key,
    "data-action": action,
    "data-select": select,
    "data-confirm": risky && what,
  };
  return state.me?.read_only === false && h("button", { ...data, "aria-label": `${label} ${what}` }, label);
}

export const jobButtons = (job) =>
  oversees(job) &&
  OFFERED[job.state].map((action) => button(action, job.id, `job ${job.id}`, job.state === "running"));

export const batchButtons = (batch) =>
  Object.keys(DONE).map((action) => {
    const made = button(action, `@${batch}`, `batch ${batch}`, action === "cancel");
    if (made) made.dataset.key = action;
    return made;
  });

onClick("action", async ({ action, select, confirm: what }) => {
  if (what && !confirm(`Cancel ${what}? What is running will be stopped.`)) return;
  try {
    const { changed, notes } = await call("POST", `v1/selection/${action}`, { query: { select } });
    const jobs = changed.length === 1 ? `job ${changed[0]}` : plural(changed.length, "job");
    toast([`${DONE[action]}: ${jobs}.`, ...notes.map(sentence)].join(" "));
  } catch (problem) {
    toast(sentence(problem.message));
  }
});

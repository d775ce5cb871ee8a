// The buttons that change jobs. Each acts only on jobs in the states that it was offered for.

import { get } from "./api.js";
import { change } from "./changes.js";
import { h, onClick, toast } from "./dom.js";
import { number, plural, sentence } from "./format.js";
import { mayChange } from "./state.js";

const DOUBLE_CLICK = { ms: 500, pixels: 8 };
const WAITING = ["queued", "held"];
const DONE = {
  front: "Moved to the front",
  hold: "Held",
  release: "Released",
  retry: "Queued again",
  suspend: "Suspended",
  resume: "Resumed",
  requeue: "Requeued",
  cancel: "Cancelled",
};
const IN_A_ROW = {
  queued: ["front", "hold", "cancel"],
  held: ["release", "cancel"],
  running: ["cancel"],
  succeeded: [],
  failed: ["retry"],
  cancelled: ["retry"],
};
// What can be done to a whole batch: the action, the states that it takes, and the word for those.
const IN_BULK = [
  ["hold", ["queued"], "queued"],
  ["release", ["held"], "held"],
  ["retry", ["failed"], "failed"],
  ["retry", ["cancelled"], "cancelled"],
  ["cancel", WAITING, "waiting"],
  ["cancel", ["running"], "running"],
];

let lastClick = null;

function button(label, { key, name, ...data }) {
  const attributes = Object.entries(data).map(([each, value]) => [`data-${each}`, value]);
  return h("button", { "data-key": key, "aria-label": name, ...Object.fromEntries(attributes) }, label);
}

const stopQuestion = (action, id) => `${sentence(action)} job ${id}? It is running, and will be stopped.`;

/** Those of its row. With `all`, also those that only its own view has room for. */
export function jobButtons(job, { all = false } = {}) {
  if (!mayChange(job.user)) return null;
  const isRunning = job.state === "running";
  const actions = [...IN_A_ROW[job.state]];
  if (isRunning && all && !job.idle) actions.unshift("requeue"); // only a reservation has `idle`
  if (job.reason === "suspended") actions.unshift("resume");
  else if (isRunning && all && !job.idle && job.assigned.length) actions.unshift("suspend");
  return actions.map((action) =>
    button(action === "front" && all ? "Move to front" : sentence(action), {
      // Opposites are one button, which keeps the focus. Cancel must never become Retry under a click.
      key: { release: "hold", resume: "suspend" }[action] ?? action,
      name: action === "front" ? `Move to front job ${job.id}` : `${sentence(action)} job ${job.id}`,
      action,
      select: job.id,
      states: action === "cancel" && (isRunning ? "running" : WAITING.join(" ")),
      question: isRunning && ["cancel", "requeue"].includes(action) && stopQuestion(action, job.id),
    }),
  );
}

/** Each names the jobs that it takes. `shown` leaves out the buttons for jobs in other states. */
export function batchButtons({ id, user, counts }, shown = Object.keys(counts)) {
  if (!mayChange(user)) return null;
  return IN_BULK.map(([action, all, word]) => {
    const states = all.filter((each) => shown.includes(each));
    const count = states.reduce((sum, each) => sum + counts[each], 0);
    const kind = states.length < all.length ? states[0] : word;
    return (
      count > 0 &&
      button(`${sentence(action)} ${number(count)} ${kind}`, {
        key: `${action} ${kind}`,
        action,
        select: `@${id}`,
        states: states.join(" "),
        question: action === "cancel" && `Cancel the ${plural(count, `${kind} job`)} of batch ${id}?`,
      })
    );
  });
}

async function send({ action, select, states }) {
  if (action !== "front")
    return change("POST", `v1/selection/${action}`, { query: { select, state: states?.split(" ") } });
  await change("POST", `v1/jobs/${select}/front`);
  return { changed: [select], notes: [] };
}

async function act(order) {
  if (order.question && !confirm(order.question)) return;
  try {
    const { changed, notes } = await send(order);
    const jobs = changed.length === 1 ? `job ${changed[0]}` : plural(changed.length, "job");
    const done = changed.length ? `${DONE[order.action]}: ${jobs}.` : "Nothing was changed.";
    toast([done, ...notes.map(sentence)].join(" "));
  } catch (problem) {
    if (problem.status === 409 && (await hasStarted(order)))
      await act({ ...order, states: "running", question: stopQuestion(order.action, order.select) });
    else toast(sentence(problem.message));
  }
}

/** Whether it was the cancel of a waiting job, and that job now runs. */
async function hasStarted({ action, select, question }) {
  if (action !== "cancel" || question) return false;
  const job = await get(`v1/jobs/${select}`).catch(() => null);
  return job?.state === "running";
}

/** By the second click of a double click, another job's button may have slid under the pointer. */
function isSecondClick(event) {
  if (!event.detail) return false; // it came from the keyboard
  const before = lastClick;
  lastClick = event;
  if (event.detail > 1) return true;
  // Not every browser counts taps.
  const isSoon = before && event.timeStamp - before.timeStamp < DOUBLE_CLICK.ms;
  return isSoon && Math.hypot(event.x - before.x, event.y - before.y) < DOUBLE_CLICK.pixels;
}

onClick("action", (order, _, event) => isSecondClick(event) || act({ ...order }));

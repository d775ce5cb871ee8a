// One job: its facts, why it waits, its memory curve and its output. The address `#job=7` opens it.

import { jobButtons } from "./actions.js";
import { get, refresher, request } from "./api.js";
import { chart } from "./chart.js";
import { badge, expectedStart, runTime, status } from "./describe.js";
import { $, h, render, toast } from "./dom.js";
import { clock, duration, hue, plural, seconds, sentence, size } from "./format.js";
import { LogView } from "./log.js";
import { now, oversees } from "./state.js";

const dialog = $("#job");

let id = null;
let loaded = null; // `{job, why, curve}`
let chosen = null; // an attempt other than the newest
let log = null; // `{key, view}`

export const isShowing = (first, last = first) => id !== null && first <= id && id <= last;
export const showsRunningJob = () => loaded?.job.state === "running";

export const loadJob = refresher(async () => {
  const asked = id;
  if (asked === null) return;
  const show = (parts) => {
    if (asked !== id || !(loaded || parts.job)) return;
    if (!loaded && !dialog.open) dialog.showModal();
    loaded = { why: null, curve: [], ...loaded, ...parts };
    drawJob();
  };
  try {
    const job = await get(`v1/jobs/${asked}`);
    // At once, since `why` waits for the driver.
    show(job.state === loaded?.job.state ? { job } : { job, why: null });
    if (job.state === "queued") show({ why: await get(`v1/jobs/${asked}/why`) });
    if (job.started_at) show({ curve: (await get(`v1/jobs/${asked}/memory`)).samples });
  } catch (problem) {
    if (problem.status !== 404 || asked !== id) throw problem;
    leave();
    toast(`There is no job ${asked}.`);
  }
});

function facts(job, why) {
  const share =
    typeof job.gpu_mem === "number"
      ? size(job.gpu_mem)
      : (job.gpu_mem ?? (job.per_gpu && `1/${job.per_gpu}`));
  const at = (moment) => moment && clock(seconds(moment), true);
  const entries = [
    ["Command", oversees(job) && h("code", {}, job.command.slice(0, 10_000)), "wide"],
    ["Folder", oversees(job) && h("code", {}, job.cwd), "wide"],
    ["Status", why ? sentence(why.detail) : status(job), "wide"],
    ["User", job.user],
    ["Batch", `@${job.batch}`],
    ["Asks for", job.gpus ? plural(job.gpus, "GPU") + (share ? `, ${share}` : "") : "no GPU"],
    ["Slurm job", job.slurm_id],
    ["On nodes", job.hosts],
    ["On GPU", job.assigned.join(", ") + (job.simulated ? " (simulated)" : "")],
    ["Peak memory", job.peak_gpu_mem && size(job.peak_gpu_mem)],
    ["Peak host memory", job.peak_mem && size(job.peak_mem)],
    ["GPU busy", job.gpu_busy && `${Math.round(100 * job.gpu_busy)}%`],
    ["Progress", job.progress && `${Math.floor(100 * job.progress)}%`],
    ["Priority", job.priority],
    ["Ahead of it", why?.ahead && plural(why.ahead, "job")],
    ["Added", at(job.submitted_at)],
    ["Should start", expectedStart(job)],
    ["Started", at(job.started_at)],
    ["Ended", at(job.finished_at)],
    ["Time", [runTime(job), job.time && `at most ${duration(job.time)}`].filter(Boolean).join(", ")],
  ];
  const entry = ([name, value, width]) =>
    value ? h("div", { "data-key": name, class: width }, h("dt", {}, name), h("dd", {}, value)) : null;
  return h("dl", {}, entries.map(entry));
}

const verdicts = (why) =>
  why?.gpus.length > 0 &&
  h(
    "ul",
    { class: "verdicts" },
    why.gpus.map((gpu) => h("li", {}, h("b", {}, `GPU ${gpu.index}`), ` ${gpu.detail}`)),
  );

function memory(job, curve) {
  if (!curve.length || !job.started_at) return null;
  const [from, to] = [seconds(job.started_at), job.finished_at ? seconds(job.finished_at) : now()];
  const columns = curve.map(({ at, memory: bytes }, place) => ({
    at: seconds(at),
    until: place + 1 < curve.length ? seconds(curve[place + 1].at) : to,
    parts: [[hue(job.id), bytes]],
  }));
  const [most, limit] = [Math.max(...curve.map((each) => each.memory)), job.charged_gpu_mem];
  const caption = `highest ${size(most)}${limit ? `; the dashed line is its share, ${size(limit)}` : ""}`;
  return h(
    "div",
    {},
    h("div", { class: "heading" }, h("h3", {}, "GPU memory"), h("span", { class: "quiet" }, caption)),
    chart({
      columns,
      from,
      to,
      limit,
      top: 1.1 * Math.max(most, limit, 1),
      label: "The job's GPU memory over time",
    }),
  );
}

function drawLog(job) {
  const attempt = oversees(job) ? (chosen ?? job.attempts) : 0;
  const numbers = Array.from({ length: job.attempts }, (_, place) => place + 1);
  render(
    $("#attempt"),
    numbers.map((each) => h("option", { value: each }, `Attempt ${each}`)),
  );
  if ($("#attempt").value !== String(attempt)) $("#attempt").value = attempt;
  $("#attempt").hidden = !attempt || job.attempts < 2;
  $("#download").hidden = !attempt;
  const key = `${job.id} ${attempt}`;
  if (log?.key === key) return;
  const note = oversees(job) ? "It has not run." : `Only ${job.user} or an administrator can read it.`;
  log?.view.close();
  log = { key, view: new LogView($("#log"), job.id, attempt, attempt ? "" : note) };
}

export function drawJob() {
  if (!loaded) return;
  const { job, why, curve } = loaded;
  render($("#job-title"), h("span", {}, `${job.id} ${job.name}`), badge(job));
  render($("#job-actions"), jobButtons(job));
  render($("#job-facts"), facts(job, why), verdicts(why), memory(job, curve));
  drawLog(job);
}

export function followAddress() {
  const wanted = Number(location.hash.match(/^#job=(\d{1,15})$/)?.[1]) || null;
  if (wanted === id) return;
  log?.view.close();
  [id, loaded, chosen, log] = [wanted, null, null, null];
  if (id === null) dialog.close();
  else loadJob({ now: true });
}

function leave() {
  history.replaceState(null, "", location.pathname);
  followAddress();
}

async function download() {
  try {
    const attempt = $("#attempt").value;
    const name = `job-${id}-${attempt}.log`;
    const response = await request("GET", `v1/jobs/${id}/log`, { query: { attempt } });
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (problem) {
    toast(sentence(problem.message));
  }
}

// The event comes late, when another job may already have been asked for.
dialog.addEventListener("close", () => loaded && !dialog.open && leave());
$("#download").addEventListener("click", download);
$("#attempt").addEventListener("change", ({ target }) => {
  chosen = Number(target.value) === loaded.job.attempts ? null : Number(target.value);
  drawJob();
});

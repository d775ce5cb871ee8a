// The table of jobs. The daemon filters and pages, so the page holds few rows however long the queue is.

import { batchButtons, jobButtons } from "./actions.js";
import { get, refresher } from "./api.js";
import { badge, expectedStart, runTime, status } from "./describe.js";
import { $, h, onClick, render } from "./dom.js";
import { number, sentence, size } from "./format.js";
import { lastLine } from "./log.js";
import { countOf, oversees, state } from "./state.js";

const PAGE = 50;
const ENDED = ["succeeded", "failed", "cancelled"];
const LISTS = {
  running: { states: ["running"], order: "rising" },
  waiting: { states: ["queued", "held"], order: "rising" },
  held: { states: ["held"], order: "rising" },
  failed: { states: ["failed"], order: "falling" },
  succeeded: { states: ["succeeded"], order: "falling" },
  ended: { states: ENDED, order: "falling" },
};
// The first tab has the start of three lists.
const GLANCE = [
  { tab: "running", limit: PAGE },
  { tab: "waiting", limit: 10 },
  { tab: "ended", limit: 10, order: "latest" },
];

let view = { tab: "now", cursors: [], search: "", user: "" };
let loaded = null; // the view that was last loaded, with its `groups`
let lastLines = new Map(); // of the output of the running and failed jobs that are shown

const outputKey = (job) => `${job.id} ${job.attempts} ${job.state}`;

function filters({ search, user }) {
  const [, mark, id] = search.match(/^([#@])(\d{1,15})$/) ?? [];
  const sought = mark === "@" ? { batch: id } : mark ? { select: id } : { search: search || null };
  return { ...sought, user: user || null };
}

async function fetchGroup(asked, { tab, limit, order = LISTS[tab].order }) {
  const query = { ...filters(asked), state: LISTS[tab].states, order, limit, cursor: asked.cursors.at(-1) };
  const { jobs, next } = await get("v1/jobs", query).catch((problem) => {
    if (problem.status === 404) return { jobs: [], next: null }; // there is no job with that #id
    throw problem;
  });
  if (order !== "latest") return { tab, jobs, next, more: Boolean(next) };
  jobs.sort((a, b) => b.finished_at.localeCompare(a.finished_at));
  return { tab, jobs, more: jobs.length === limit };
}

export const loadQueue = refresher(async () => {
  const asked = view;
  const parts = asked.tab === "now" ? GLANCE : [{ tab: asked.tab, limit: PAGE }];
  const groups = await Promise.all(parts.map((part) => fetchGroup(asked, part)));
  if (asked !== view) return;
  if (!groups[0].jobs.length && asked.cursors.length) return change({ cursors: asked.cursors.slice(0, -1) });
  loaded = { ...asked, groups };
  drawQueue();
  loadLastLines();
});

const loadLastLines = refresher(async () => {
  const lines = new Map();
  for (const job of loaded.groups.flatMap(({ jobs }) => jobs).filter(oversees)) {
    const key = outputKey(job);
    if (job.state === "running") lines.set(key, await lastLine(job.id));
    else if (job.state === "failed" && job.started_at)
      lines.set(key, lastLines.get(key) ?? (await lastLine(job.id)));
  }
  lastLines = lines;
  drawQueue();
}, 3000);

function change(changes) {
  view = { ...view, cursors: [], ...changes };
  loadQueue({ now: true });
}

function row(job) {
  const start = expectedStart(job);
  const output = lastLines.get(outputKey(job));
  return h(
    "tr",
    { "data-key": job.id },
    h(
      "td",
      { class: "what" },
      h(
        "div",
        {},
        h("a", { href: `#job=${job.id}` }, h("b", {}, job.id), ` ${job.name}`),
        h(
          "button",
          { class: "link", "data-batch": job.batch, "aria-label": `Show batch ${job.batch}` },
          `@${job.batch}`,
        ),
      ),
      oversees(job) && h("code", { title: job.command.slice(0, 1000) }, job.command.slice(0, 300)),
    ),
    h("td", { class: "state" }, badge(job)),
    h(
      "td",
      { class: "status" },
      start && h("div", { class: "start" }, `Starts ${start}`),
      h("div", { title: status(job) }, status(job)),
      output && h("div", { title: output }, h("code", {}, output)),
    ),
    h("td", { class: "extra" }, job.user),
    h("td", { class: "extra" }, job.hosts ?? job.assigned.join(", ")),
    h("td", { class: "extra" }, job.peak_gpu_mem != null && size(job.peak_gpu_mem)),
    h("td", { class: "extra" }, runTime(job)),
    h("td", { class: "do" }, h("div", { class: "actions" }, jobButtons(job))),
  );
}

function rows({ tab, groups, search, user }) {
  // The lists are read one by one, so a job that has just moved on can be in two.
  const newest = new Map(groups.flatMap(({ jobs }) => jobs.map((job) => [job.id, job])));
  if (!newest.size) {
    const words =
      search || user || tab !== "now"
        ? "No job matches."
        : "No jobs yet. Add some here, or with gpuqueue add.";
    return h("tr", {}, h("td", { colspan: 8, class: "empty" }, words));
  }
  return groups.map((group) => {
    const jobs = group.jobs.filter((job) => newest.get(job.id) === job);
    const more = group.more && h("button", { class: "link", "data-tab": group.tab }, `Show all ${group.tab}`);
    const heading = h(
      "tr",
      { class: "group", "data-key": group.tab },
      h("th", { colspan: 8 }, sentence(group.tab), more),
    );
    return [tab === "now" && jobs.length > 0 && heading, jobs.map(row)];
  });
}

function pager({ tab, groups: [{ next }], cursors }) {
  if (tab === "now" || !(next || cursors.length)) return null;
  const turn = (way, label, possible) =>
    h("button", { "data-page": way, "aria-disabled": String(!possible) }, label);
  return [
    h("span", { class: "quiet" }, `Page ${cursors.length + 1}`),
    turn("back", "Previous", cursors.length),
    turn("on", "Next", next),
  ];
}

export function drawQueue() {
  if (!loaded) return;
  const { batch } = filters(loaded);
  const users = Object.keys(state.overview.counts);
  const tab = (name) =>
    h(
      "button",
      { "data-tab": name, "aria-pressed": String(name === loaded.tab) },
      sentence(name),
      name in LISTS && !loaded.search && [" ", h("b", {}, number(countOf(LISTS[name].states, loaded.user)))],
    );
  render($("#tabs"), ["now", ...Object.keys(LISTS)].map(tab));
  render(
    $("#user"),
    ["", ...users].map((user) => h("option", { value: user, "data-key": user }, user || "Everyone")),
  );
  $("#user").hidden = users.length < 2 && !view.user;
  render($("#batch"), batch && [h("span", { class: "quiet" }, `All of batch ${batch}`), batchButtons(batch)]);
  render($("#jobs"), rows(loaded));
  render($("#pages"), pager(loaded));
}

/** Moves the focus to the next job, or with -1 to the one before. */
export function step(way) {
  const links = [...document.querySelectorAll("#jobs a")];
  const at = links.findIndex((link) => link.closest("tr").contains(document.activeElement));
  links[Math.max(0, at + way)]?.focus();
}

onClick("tab", ({ tab }) => change({ tab }));
onClick("batch", ({ batch }) => change({ search: ($("#search").value = `@${batch}`) }));
onClick("page", ({ page }) => {
  const { cursors, groups } = loaded;
  if (page === "back") change({ cursors: cursors.slice(0, -1) });
  else if (groups[0].next) change({ cursors: [...cursors, groups[0].next] });
});
$("#search").addEventListener("input", ({ target }) => change({ search: target.value.trim() }));
$("#user").addEventListener("change", ({ target }) => change({ user: target.value }));

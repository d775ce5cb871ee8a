// Joins the parts of the page to the stream of events, the clock and the keyboard.

import { followEvents, get, refresher, takeToken } from "./api.js";
import { drawCards, extendHistory, loadHistory } from "./cards.js";
import { $, h, onClick, render } from "./dom.js";
import { number } from "./format.js";
import { drawJob, followAddress, isShowing, loadJob, showsRunningJob } from "./job.js";
import { openPaste } from "./paste.js";
import { drawQueue, loadQueue, step } from "./queue.js";
import { countOf, state } from "./state.js";
import { drawTimeline, fetchTimeline } from "./timeline.js";

const REACHES = { 300: "5 min", 900: "15 min", 3600: "1 h", 21600: "6 h", 172800: "2 days" };
const LINKS = { live: "Live", lost: "Reconnecting…", refused: "Signed out" };
const TICK_MS = 2000;
const DRIFT_MS = 10_000;

let link = null;

const loadMe = refresher(async () => {
  state.me = await get("v1/me");
  $("#me").textContent = state.me.user + (state.me.read_only ? " (read only)" : "");
  $("#add").hidden = state.me.read_only;
  draw();
});

const loadOverview = refresher(async () => {
  state.overview = await get("v1/overview");
  draw();
}, 1000);

const loadTimeline = refresher(async () => {
  await fetchTimeline();
  draw();
}, 1000);

/** A tab that is out of sight keeps only its title up to date. */
function load(...parts) {
  for (const part of parts) if (!document.hidden || part === loadOverview) part();
}

const loadAll = () => load(loadMe, loadHistory, loadOverview, loadTimeline, loadQueue, loadJob);

function draw() {
  const counts = ["running", "queued"].map((each) => [countOf([each]), each]).filter(([count]) => count);
  const summary = link === "live" ? counts.map(([count, each]) => `${number(count)} ${each}`) : [LINKS[link]];
  document.title = [...summary, "gpuqueue"].filter(Boolean).join(" · ");
  if (document.hidden || link !== "live") return;
  const { stall } = state.overview;
  render(
    $("#notices"),
    stall && h("p", { class: "notice fault" }, `Nothing can start: ${stall}`),
    state.machine.paused &&
      h("p", { class: "notice" }, "The queue is paused. ", h("code", {}, "gpuqueue resume"), " goes on."),
  );
  const choice = ([reach, label]) =>
    h("button", { "data-reach": reach, "aria-pressed": String(Number(reach) === state.reach) }, label);
  render($("#reach"), Object.entries(REACHES).map(choice));
  for (const part of [drawCards, drawTimeline, drawQueue, drawJob]) part();
}

function setLink(name) {
  if (name === link) return;
  link = document.body.dataset.link = name;
  $("#link").textContent = LINKS[link];
  $("#signed-out").hidden = link !== "refused";
  if (link !== "refused") return;
  for (const part of [$("main"), $("#add")]) part.hidden = true;
  $("#me").textContent = "";
  $("dialog[open]")?.close();
}

function onEvent(name, data) {
  if (name === "hello" || name === "reset") {
    setLink("live");
    loadAll();
  } else if (name === "job" || name === "jobs") {
    load(loadOverview, loadTimeline, loadQueue);
    if (isShowing(data.id ?? data.first, data.last)) load(loadJob);
  } else if (name === "gpus") {
    if (data.paused !== state.machine.paused) load(loadOverview, loadQueue, loadJob);
    else if (showsRunningJob()) load(loadJob);
    state.machine = data;
    $("main").hidden = false;
    draw();
  } else if (name in LINKS) {
    setLink(name);
    draw();
  }
}

function onKey(event) {
  const busy = $("dialog[open]") || event.target.matches("input, textarea, select");
  if (busy || event.ctrlKey || event.metaKey || event.altKey) return;
  const action = {
    "/": () => $("#search").focus(),
    j: () => step(1),
    k: () => step(-1),
    a: () => $("#add").hidden || openPaste(),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

onClick("reach", ({ reach }) => {
  localStorage.setItem("reach", (state.reach = Number(reach)));
  loadHistory({ now: true });
  loadTimeline({ now: true });
});
onClick("close", (_, button) => button.closest("dialog").close());
addEventListener("keydown", onKey);
addEventListener("hashchange", () => (takeToken() ? location.reload() : followAddress()));
document.addEventListener("visibilitychange", () => link === "live" && loadAll());

setInterval(() => {
  if (link !== "live" || document.hidden) return;
  extendHistory();
  draw();
}, TICK_MS);
// Peaks, reasons for waiting and forecasts drift without any event.
setInterval(
  () => link === "live" && countOf(["running", "queued"]) && load(loadOverview, loadQueue, loadJob),
  DRIFT_MS,
);

if (localStorage.getItem("reach") in REACHES) state.reach = Number(localStorage.getItem("reach"));
takeToken();
followAddress();
followEvents(onEvent);

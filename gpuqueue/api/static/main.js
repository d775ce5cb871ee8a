// Joins the parts of the page to the daemon's pulse.

import { get } from "./api.js";
import { drawBatch, loadBatch } from "./batch.js";
import { drawBatches, loadBatches } from "./batches.js";
import { drawCards, extendHistory, loadHistory } from "./cards.js";
import { colourHolders } from "./colours.js";
import { $, h, onClick, render } from "./dom.js";
import { number, prose } from "./format.js";
import { drawJob, loadJob } from "./job.js";
import "./keys.js";
import { drawLink, keepInTouch, linkWords } from "./link.js";
import { resumePaste } from "./paste.js";
import { drawQueue, loadQueue } from "./queue.js";
import { refresher } from "./refresher.js";
import { countOf, state } from "./state.js";
import { drawTimeline, loadTimeline } from "./timeline.js";

const REACHES = { 300: "5 min", 900: "15 min", 3600: "1 h", 21600: "6 h", 172800: "2 days" };
const DRIFT_MS = 2500; // times, peaks, output and reasons for waiting drift without any change of state

let loadedAt = 0;
let wasWatched = false; // at the last pulse, the daemon answered and the tab was in sight

const loadOverview = refresher(async () => {
  state.overview = await get("v1/overview");
  draw();
}, 1000);

function load(isNews) {
  const hasGap = !wasWatched || state.troubles.size > 0;
  const hasDrifted = countOf(["running", "queued"]) > 0 && performance.now() - loadedAt > DRIFT_MS;
  if (!hasGap && !isNews && !hasDrifted) return;
  loadedAt = performance.now();
  const parts = [loadOverview];
  // A tab that is out of sight keeps only its title up to date.
  if (!document.hidden) {
    parts.push(loadQueue, loadBatches, loadBatch, loadJob);
    if (hasGap || isNews) parts.push(loadTimeline);
    if (hasGap) parts.push(loadHistory);
  }
  for (const part of parts) part({ now: !wasWatched });
}

function drawTitle() {
  const counts = ["running", "queued"].filter((each) => countOf([each]));
  const summary =
    state.link === "live" ? counts.map((each) => `${number(countOf([each]))} ${each}`) : [linkWords()];
  document.title = [...summary, "gpuqueue"].join(" · ");
}

function drawFrame() {
  const { me, overview, machine } = state;
  $("main").hidden = $("#sign-out").hidden = false;
  $("#add").hidden = me.read_only;
  render($("#me"), h("span", {}, me.user), me.read_only && h("span", { class: "badge" }, "read only"));
  render(
    $("#notices"),
    overview.stall && h("p", { class: "notice fault" }, prose(`Nothing can start: ${overview.stall}`)),
    machine.paused && h("p", { class: "notice" }, prose("The queue is paused. `gpuqueue resume` goes on.")),
  );
  const choice = ([reach, label]) =>
    h("button", { "data-reach": reach, "aria-pressed": String(Number(reach) === state.reach) }, label);
  render($("#reach"), Object.entries(REACHES).map(choice));
}

function draw() {
  drawTitle();
  drawLink();
  if (document.hidden || !state.me) return;
  for (const part of [drawFrame, drawCards, drawTimeline, drawBatches, drawQueue, drawBatch, drawJob]) part();
}

function onPulse(isNews) {
  const isLive = state.link === "live";
  $("#signed-out").hidden = state.link !== "out";
  if (isLive) {
    if (!loadedAt) dispatchEvent(new Event("hashchange")); // which opens what the address names
    colourHolders();
    extendHistory();
    load(isNews);
    resumePaste();
  }
  wasWatched = isLive && !document.hidden;
  draw();
}

onClick("reach", ({ reach }) => {
  localStorage.setItem("reach", (state.reach = Number(reach)));
  loadHistory({ now: true });
  loadTimeline({ now: true });
  draw();
});
onClick("close", (_, button) => button.closest("dialog").close());
addEventListener("hashchange", draw); // its links hold the address
addEventListener("resize", draw);
addEventListener("changed", () => {
  for (const part of [loadQueue, loadBatches, loadBatch, loadJob]) part({ now: true });
});

if (localStorage.getItem("reach") in REACHES) state.reach = Number(localStorage.getItem("reach"));
keepInTouch(onPulse);

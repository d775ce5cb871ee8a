// A batch's results: a table of its arguments and metrics, and a plot of one against the other.

import { jobHref } from "./address.js";
import { get } from "./api.js";
import { $, choose, h, onClick, render, renderOptions } from "./dom.js";
import { figure, number, prose } from "./format.js";
import { plot } from "./plot.js";
import { refresher } from "./refresher.js";
import { oversees } from "./state.js";

const SHOWN = 200;

let batch = null;
let results = null; // the body of /v1/results, with a row for each job
let listed = null; // the same or its means, with the `view` that it was loaded for
let isTooLarge = false; // the batch has more jobs than the daemon puts in one table
let view = {}; // `sort`, `reverse` and `mean_over`

export function showResultsOf(wanted) {
  if (wanted?.id !== batch?.id) [results, listed, isTooLarge, view] = [null, null, false, {}];
  batch = wanted;
}

function show(wanted) {
  view = wanted;
  loadResults({ now: true });
}

export const loadResults = refresher(async () => {
  if (!batch || !oversees(batch.user) || isTooLarge) return;
  const [asked, select] = [view, `@${batch.id}`];
  try {
    const answer = await get("v1/results", { select, ...asked });
    const ofJobs = asked.mean_over ? await get("v1/results", { select }) : answer;
    if (asked !== view) return;
    [results, listed] = [ofJobs, { ...answer, ...asked }];
    drawResults();
  } catch (problem) {
    if (asked !== view) return;
    // A column can go, as when the only job that printed it is retried.
    if (problem.status === 422 && (asked.sort || asked.mean_over)) show({});
    else if (problem.status === 413) [results, listed, isTooLarge] = [null, null, true];
    else throw problem;
  }
}, 2000);

function metricCell(row, name) {
  const deviation = row[`${name}_std`];
  const spread = row.ids && deviation != null && h("span", { class: "quiet" }, ` ± ${figure(deviation, 2)}`);
  return h("td", { class: "metric", title: row[name] }, figure(row[name]), spread);
}

function table({ arguments: names, metrics, rows, sort, reverse, mean_over }) {
  const heading = (name) =>
    h(
      "th",
      {
        "aria-sort": name === sort && (reverse ? "descending" : "ascending"),
        class: metrics.includes(name) && "metric",
      },
      h("button", { class: "link", "data-sort": name }, name),
    );
  const line = (row) =>
    h(
      "tr",
      { "data-key": row.id ?? row.ids },
      h("td", {}, row.ids ?? h("a", { href: jobHref(row.id) }, h("b", {}, row.id))),
      h("td", {}, h("span", { class: `badge ${row.state.includes(",") ? "" : row.state}` }, row.state)),
      names.map((name) => h("td", {}, String(row[name] ?? ""))),
      metrics.map((name) => metricCell(row, name)),
    );
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, [mean_over ? "ids" : "id", "state", ...names, ...metrics].map(heading))),
    h("tbody", {}, rows.slice(0, SHOWN).map(line)),
  );
}

function remark() {
  if (batch && !oversees(batch.user)) return `Only ${batch.user} or an administrator can read its results.`;
  if (isTooLarge)
    return prose("It has too many jobs for one table. Give `gpuqueue results` a range of them.");
  if (!results) return null;
  const { metrics, rows, mean_over, notes } = listed;
  return [
    !metrics.length && "No job has printed a metric yet, such as loss=0.25. ",
    mean_over && "Only jobs that succeeded count. ",
    notes.map((note) => `${note} `).join(""),
    rows.length > SHOWN && `These are the first ${SHOWN} of ${number(rows.length)} rows.`,
  ];
}

export function drawResults() {
  const canPlot = results?.arguments.length > 0 && results.metrics.length > 0;
  $("#axes").hidden = $("#mean-over").hidden = !canPlot;
  const rowsOf = (name) => (name ? `Mean over ${name}` : "Each job");
  renderOptions($("#mean-over"), ["", ...(results?.arguments ?? [])], rowsOf);
  choose($("#mean-over"), view.mean_over ?? "");
  const [x, y] = [$("#x-axis"), $("#y-axis")];
  renderOptions(x, results?.arguments ?? []);
  renderOptions(y, results?.metrics ?? []);
  render($("#plot"), canPlot && plot(results.rows, x.value, y.value, $("#results").clientWidth));
  render($("#results-remark"), remark());
  render($("#results"), listed && table(listed));
}

onClick("sort", ({ sort }) => show({ ...view, sort, reverse: view.sort === sort && !view.reverse }));
$("#mean-over").addEventListener("change", ({ target }) => show({ mean_over: target.value || null }));
$("#axes").addEventListener("change", drawResults);

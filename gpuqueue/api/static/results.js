// A batch's results: a table of its arguments and metrics, and a plot of one against the other.

import { jobHref } from "./address.js";
import { get } from "./api.js";
import { $, h, onClick, render, renderOptions } from "./dom.js";
import { figure, number } from "./format.js";
import { plot } from "./plot.js";
import { refresher } from "./refresher.js";
import { oversees } from "./state.js";

const SHOWN = 200;

let batch = null;
let results = null; // the body of /v1/results
let view = {}; // `sort` and `reverse`

export function showResultsOf(wanted) {
  if (wanted?.id !== batch?.id) [results, view] = [null, {}];
  batch = wanted;
}

export const loadResults = refresher(async () => {
  if (!batch || !oversees(batch.user)) return;
  const asked = view;
  const answer = await get("v1/results", { select: `@${batch.id}`, ...asked });
  if (asked !== view) return;
  results = { ...answer, ...asked };
  drawResults();
}, 2000);

function table({ arguments: names, metrics, rows, sort, reverse }) {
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
      { "data-key": row.id },
      h("td", {}, h("a", { href: jobHref(row.id) }, h("b", {}, row.id))),
      h("td", {}, h("span", { class: `badge ${row.state}` }, row.state)),
      names.map((name) => h("td", {}, String(row[name] ?? ""))),
      metrics.map((name) => h("td", { class: "metric", title: row[name] }, figure(row[name]))),
    );
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, ["id", "state", ...names, ...metrics].map(heading))),
    h("tbody", {}, rows.slice(0, SHOWN).map(line)),
  );
}

function remark() {
  if (batch && !oversees(batch.user)) return `Only ${batch.user} or an administrator can read its results.`;
  if (!results) return null;
  const { metrics, rows } = results;
  return [
    !metrics.length && "No job has printed a metric yet, such as loss=0.25. ",
    rows.length > SHOWN && `These are the first ${SHOWN} of ${number(rows.length)} rows.`,
  ];
}

export function drawResults() {
  const canPlot = results?.arguments.length > 0 && results.metrics.length > 0;
  $("#axes").hidden = !canPlot;
  const [x, y] = [$("#x-axis"), $("#y-axis")];
  renderOptions(x, results?.arguments ?? []);
  renderOptions(y, results?.metrics ?? []);
  render($("#plot"), canPlot && plot(results.rows, x.value, y.value, $("#results").clientWidth));
  render($("#results-remark"), remark());
  render($("#results"), results && table(results));
}

onClick("sort", ({ sort }) => {
  view = { sort, reverse: view.sort === sort && !view.reverse };
  loadResults({ now: true });
});
$("#axes").addEventListener("change", drawResults);

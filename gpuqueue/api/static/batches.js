// How far the batches have got: those under way, and the latest.

import { batchHref } from "./address.js";
import { get } from "./api.js";
import { $, h, render } from "./dom.js";
import { clock, number, seconds } from "./format.js";
import { refresher } from "./refresher.js";

const SHOWN = 5;
const ENDED = ["succeeded", "failed", "cancelled"];

let batches = [];

const count = ({ counts }, states = Object.keys(counts)) =>
  states.reduce((sum, each) => sum + counts[each], 0);

export const loadBatches = refresher(async () => {
  const rank = (batch) => (batch.counts.running ? 0 : count(batch, ENDED) < count(batch) ? 1 : 2);
  // A batch of one job says no more than its row.
  const found = (await get("v1/page/batches")).batches.filter((batch) => count(batch) > 1);
  batches = found.sort((a, b) => rank(a) - rank(b) || b.id - a.id).slice(0, SHOWN);
  drawBatches();
}, 1000);

/** A bar, and the same in words. */
export function progress(batch) {
  const [ended, all] = [count(batch, ENDED), count(batch)];
  const part = (name) => h("i", { class: name, style: `width:${(100 * batch.counts[name]) / all}%` });
  const values = { "aria-valuenow": ended, "aria-valuemax": all, "aria-label": "Jobs that have ended" };
  const end = batch.expected_end ? `, at ${clock(seconds(batch.expected_end))}` : "";
  return [
    h("div", { class: "meter", role: "progressbar", ...values }, [...ENDED, "running"].map(part)),
    h(
      "span",
      { class: "quiet" },
      h("b", {}, `${number(ended)} of ${number(all)} ended`),
      `: ${batch.progress}${end}`,
    ),
  ];
}

export function drawBatches() {
  $("#under-way").hidden = !batches.length;
  const line = (batch) =>
    h(
      "li",
      { "data-key": batch.id },
      h(
        "a",
        { href: batchHref(batch.id) },
        h("b", {}, `@${batch.id}`),
        ` ${batch.name} `,
        h("span", { class: "quiet" }, batch.user),
      ),
      progress(batch),
    );
  render($("#batches"), batches.map(line));
}

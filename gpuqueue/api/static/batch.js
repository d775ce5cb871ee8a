// One batch: its progress, what can be done to it, and its results. The address `#batch=3` opens it.

import { batchButtons } from "./actions.js";
import { followWith, go, hrefWith } from "./address.js";
import { get } from "./api.js";
import { progress } from "./batches.js";
import { $, h, render, toast } from "./dom.js";
import { prose } from "./format.js";
import { refresher } from "./refresher.js";
import { drawResults, loadResults, showResultsOf } from "./results.js";

let id = null;
let loaded = null; // `{batch, notes}`

export const loadBatch = refresher(async () => {
  const asked = id;
  if (asked === null) return;
  const { batches, notes } = await get("v1/page/batches", { batch: asked });
  if (asked !== id) return;
  if (!batches.length) {
    go({ batch: null }, { replace: true });
    return toast(`There is no batch ${asked}.`);
  }
  loaded = { batch: batches[0], notes };
  showResultsOf(loaded.batch);
  loadResults();
  drawBatch();
});

function facts({ batch, notes }) {
  const { counts, expected_end } = batch;
  const isUntold = !expected_end && counts.running + counts.queued > 0;
  return [
    progress(batch),
    isUntold &&
      h("p", { class: "quiet" }, "Its end can be told once some jobs run, and their length is known."),
    notes.map((note) => h("p", { class: "notice" }, prose(note))),
  ];
}

export function drawBatch() {
  if (id === null) return;
  const batch = loaded?.batch;
  const jobs = hrefWith({ q: `@${id}`, tab: null, user: null, batch: null });
  render(
    $("#batch-title"),
    h("span", {}, `@${id} ${batch?.name ?? ""}`),
    h("small", { class: "quiet" }, batch?.user),
  );
  render($("#batch-facts"), loaded && facts(loaded));
  render(
    $("#batch-actions"),
    batch && [h("a", { class: "link", href: jobs }, "List its jobs"), batchButtons(batch)],
  );
  drawResults();
}

followWith($("#batch"), (wanted) => {
  [id, loaded] = [wanted, null];
  showResultsOf(null);
  loadBatch({ now: true });
});

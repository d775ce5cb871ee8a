// The keyboard's shortcuts.

import { $ } from "./dom.js";
import { openPaste } from "./paste.js";

/** Moves the focus to the next job, or with -1 to the one before. */
function step(way) {
  const rows = [...document.querySelectorAll("#jobs tr:has(a)")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.max(0, at + way)]?.querySelector("a").focus();
}

function leaveSearch() {
  $("#search").blur();
  step(1);
}

const IN_SEARCH = { Escape: leaveSearch, Enter: leaveSearch, ArrowDown: leaveSearch };
const ELSEWHERE = {
  "/": () => $("#search").focus(),
  j: () => step(1),
  k: () => step(-1),
  a: () => $("#add").hidden || openPaste(),
};

addEventListener("keydown", (event) => {
  if ($("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const isSearch = event.target === $("#search");
  if (!isSearch && event.target.matches("input, textarea, select")) return;
  const action = (isSearch ? IN_SEARCH : ELSEWHERE)[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

// Staying in touch with the daemon, and saying truly whether the page is up to date.

import { get, Problem, sleep } from "./api.js";
import { $, h, render } from "./dom.js";
import { clock, sentence } from "./format.js";
import { signIn } from "./session.js";
import { now, state } from "./state.js";

const REST_MS = 1000;
const HIDDEN_REST_MS = 10_000;
const PATIENCE_MS = 5000;
const WORDS = { connecting: "Connecting…", live: "Live", lost: "Reconnecting…", out: "Signed out" };

let wake = () => {};

async function takePulse() {
  const began = Date.now();
  const pulse = await get("v1/page/pulse", {}, { signal: AbortSignal.timeout(PATIENCE_MS) });
  // A slow answer would make the daemon's clock seem to be behind.
  if (!state.heardAt || Date.now() - began < REST_MS) state.skew = pulse.now - Date.now() / 1000;
  const { me, machine, holders } = pulse;
  Object.assign(state, { me, machine, holders, heardAt: pulse.now, link: "live" });
  return pulse.change;
}

/** Calls `handle(isNews)` after each try. It is news if a job has changed, or if that cannot be ruled out. */
export async function keepInTouch(handle) {
  let known = null;
  for (;;) {
    const before = state.link === "live" ? known : null;
    try {
      if (state.token || (await signIn())) known = await takePulse();
      else state.link = "out";
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      state.link = "lost";
    }
    handle(known !== before);
    if (state.link === "out") return;
    const rest = document.hidden ? HIDDEN_REST_MS : REST_MS;
    await Promise.race([sleep(rest), new Promise((resolve) => (wake = resolve))]);
  }
}

export const linkWords = () =>
  state.link === "live" && state.troubles.size ? "Out of date" : WORDS[state.link];

function warning() {
  const [trouble] = state.troubles.values();
  if (state.link === "live") return trouble && `Part of this page is out of date. ${sentence(trouble)}`;
  if (state.link !== "lost") return null;
  const since = state.heardAt ? ` This is how things stood at ${clock(state.heardAt, true)}.` : "";
  return `The daemon does not answer.${since} The page goes on by itself when it is back.`;
}

export function drawLink() {
  document.body.dataset.link = state.link === "live" && state.troubles.size ? "behind" : state.link;
  render($("#link"), linkWords());
  const text = warning();
  for (const place of document.querySelectorAll(".stale"))
    render(place, text && h("p", { class: "notice" }, text));
}

addEventListener("changed", () => wake());
document.addEventListener("visibilitychange", () => {
  // A browser may leave a hidden tab asleep for hours.
  if (state.link === "live" && now() - state.heardAt > (HIDDEN_REST_MS + PATIENCE_MS) / 1000) {
    state.link = "connecting";
    drawLink();
  }
  wake();
});

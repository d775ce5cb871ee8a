// Requests that change something. One that hangs says so, and is not carried out long after the click.

import { call, Problem } from "./api.js";
import { toast } from "./dom.js";
import { now, state } from "./state.js";

const SLOW_SECONDS = 2;
const DEADLINE_SECONDS = 5; // for the daemon to begin; suspending a job may then take minutes
const GIVEN_UP = "The daemon did not answer. Unless it had already begun, it will not do this later.";

/** The window gets a "changed" event afterwards. */
export async function change(method, path, options = {}) {
  const [began, stopper] = [now(), new AbortController()];
  let isSlow = false;
  const watch = setInterval(() => {
    const waited = now() - began;
    if (waited > DEADLINE_SECONDS && state.link === "lost") stopper.abort();
    else if ((isSlow ||= waited > SLOW_SECONDS)) toast("Waiting for the daemon…");
  }, 250);
  const headers = { ...options.headers, "Gpuqueue-Deadline": (began + DEADLINE_SECONDS).toFixed(3) };
  try {
    return await call(method, path, { ...options, headers, signal: stopper.signal });
  } catch (problem) {
    throw stopper.signal.aborted ? new Problem(0, GIVEN_UP) : problem;
  } finally {
    clearInterval(watch);
    if (isSlow) toast("");
    dispatchEvent(new Event("changed"));
  }
}

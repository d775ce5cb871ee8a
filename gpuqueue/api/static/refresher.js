// Loading a part of the page again and again, without flooding the daemon.

import { Problem, sleep } from "./api.js";
import { state } from "./state.js";

/**
 * Turns `load` into a function that may be called at any rate. One load runs at a time, and it rests afterwards
 * for longer than it took, so a page takes a bounded share of the daemon. `now` cuts the rest short.
 * A failure stays in `state.troubles` until a load succeeds.
 */
export function refresher(load, restMs = 400) {
  let [busy, wanted, hurried, wake] = [false, false, false, () => {}];
  return async ({ now = false } = {}) => {
    if (!state.me) return; // the first pulse loads everything
    wanted = true;
    hurried ||= now;
    if (now) wake();
    if (busy) return;
    busy = true;
    while (wanted) {
      wanted = hurried = false;
      const began = performance.now();
      try {
        await load();
        state.troubles.delete(load);
      } catch (error) {
        if (!(error instanceof Problem)) console.error(error);
        state.troubles.set(load, error.message);
      }
      const rest = Math.min(10_000, Math.max(restMs, 5 * (performance.now() - began)));
      if (!hurried) await Promise.race([sleep(rest), new Promise((resolve) => (wake = resolve))]);
    }
    busy = false;
  };
}

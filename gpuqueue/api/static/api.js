// Requests to the daemon. None stays open, because a browser has only six connections for all of its tabs.

import { state } from "./state.js";

const PATIENCE_MS = 20_000;

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status; // 0 if there was no answer
  }
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function unanswered() {
  throw new Problem(0, "The daemon does not answer.");
}

/** `read` takes the body from the response. The window gets a "refused" event if this tab's token is no good. */
export async function call(method, path, options = {}) {
  const { query = {}, body, headers = {}, token = state.token } = options;
  const { signal = AbortSignal.timeout(PATIENCE_MS), read = (response) => response.json() } = options;
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null ? [] : [[name, value]])),
  );
  const response = await fetch(`${path}?${new URLSearchParams(pairs)}`, {
    method,
    signal,
    cache: "no-store",
    body: body && JSON.stringify(body),
    headers: {
      ...headers,
      ...(body && { "Content-Type": "application/json" }),
      Authorization: `Bearer ${token}`,
    },
  }).catch(unanswered);
  if (response.ok) return read(response).catch(unanswered);
  if (response.status === 401 && token === state.token) dispatchEvent(new Event("refused"));
  const problem = await response.json().catch(() => ({}));
  throw new Problem(response.status, problem.detail ?? response.statusText);
}

export const get = (path, query, options) => call("GET", path, { query, ...options });

// Talking to the daemon: signing in, requests, and the stream of events.

const SILENCE_MS = 25_000; // the daemon sends something every 10 s
const RETRY_MS = 1000;

export class Problem extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status; // 0 if there was no answer
  }
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Moves the token of a sign-in link out of the address bar. True if there was one. */
export function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return false;
  history.replaceState(null, "", location.pathname);
  localStorage.setItem("token", token);
  return true;
}

export async function request(method, path, { query = {}, body, headers = {}, signal } = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value == null ? [] : [[name, value]])),
  );
  const token = localStorage.getItem("token");
  const response = await fetch(`${path}?${new URLSearchParams(pairs)}`, {
    method,
    signal,
    cache: "no-store",
    body: body && JSON.stringify(body),
    headers: {
      ...headers,
      ...(body && { "Content-Type": "application/json" }),
      ...(token && { Authorization: `Bearer ${token}` }),
    },
  }).catch(() => {
    throw new Problem(0, "The daemon cannot be reached.");
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Problem(response.status, problem.detail ?? response.statusText);
}

export async function call(method, path, options) {
  const response = await request(method, path, options);
  return response.json().catch(() => {
    throw new Problem(0, "The daemon's answer was cut short.");
  });
}

export const get = (path, query) => call("GET", path, { query });

export async function* chunksOf(response) {
  const reader = response.body.getReader();
  for (;;) {
    const { value, done } = await reader.read().catch(() => {
      throw new Problem(0, "The connection was lost.");
    });
    if (done) return;
    yield value;
  }
}

/** Calls `handle(name, data)` for each event, and with "lost" or "refused" between connections. Never ends. */
export async function followEvents(handle) {
  for (;;) {
    const connection = new AbortController();
    const watch = () => setTimeout(() => connection.abort(), SILENCE_MS);
    let [watchdog, text, ending] = [watch(), "", "lost"];
    try {
      const response = await request("GET", "v1/events", {
        query: { gpus: true },
        signal: connection.signal,
      });
      const decoder = new TextDecoder();
      for await (const chunk of chunksOf(response)) {
        clearTimeout(watchdog);
        watchdog = watch();
        const messages = (text + decoder.decode(chunk, { stream: true })).split("\n\n");
        text = messages.pop();
        for (const message of messages) {
          const [, name, data] = message.match(/event: (\w+)\ndata: ([^\n]*)/) ?? [];
          if (name) handle(name, JSON.parse(data));
        }
      }
    } catch (error) {
      if (!(error instanceof Problem)) console.error(error);
      if (error.status === 401) ending = "refused";
    }
    clearTimeout(watchdog);
    connection.abort();
    handle(ending);
    // Only a new token can end a refusal, and another tab may store one.
    if (ending === "refused")
      await new Promise((resolve) => addEventListener("storage", resolve, { once: true }));
    else await sleep(RETRY_MS);
  }
}

/**
 * Turns `load` into a function that may be called at any rate. One load runs at a time, and it rests afterwards
 * for longer than it took, so a page takes a bounded share of the daemon. `now` cuts the rest short.
 */
export function refresher(load, restMs = 400) {
  let [busy, wanted, hurried, wake] = [false, false, false, () => {}];
  return async ({ now = false } = {}) => {
    wanted = true;
    hurried ||= now;
    if (now) wake();
    if (busy) return;
    busy = true;
    while (wanted) {
      wanted = hurried = false;
      const began = performance.now();
      // After a lost connection, everything is loaded again anyway.
      await load().catch((error) => error instanceof Problem || console.error(error));
      const rest = Math.min(10_000, Math.max(restMs, 5 * (performance.now() - began)));
      if (!hurried) await Promise.race([sleep(rest), new Promise((resolve) => (wake = resolve))]);
    }
    busy = false;
  };
}

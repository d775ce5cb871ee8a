// One attempt's output, followed live.

import { chunksOf, Problem, request, sleep } from "./api.js";
import { h } from "./dom.js";
import { Terminal } from "./terminal.js";

const TAIL_BYTES = 256 * 1024;
const SKIPPED = "Earlier output is not shown here. Download it all, or run gpuqueue logs.";

function styled(text, { color, background, inverse, ...switches }) {
  if (inverse) [color, background] = [background ?? "var(--screen)", color ?? "var(--ansi7)"];
  const names = Object.keys(switches).filter((name) => switches[name]);
  if (!color && !background && !names.length) return text;
  const span = h("span", { class: names.join(" ") }, text);
  Object.assign(span.style, { color: color ?? "", backgroundColor: background ?? "" });
  return span;
}

function runsOf({ text, styles }) {
  const runs = [];
  for (let start = 0, end = 1; start < text.length; end++) {
    if (styles[end] === styles[start]) continue;
    runs.push(styled(text.slice(start, end), styles[start]));
    start = end;
  }
  return runs;
}

/** The last line of a job's output that has any text, without the bar of a progress bar. */
export async function lastLine(job) {
  // By bytes, since one line of a progress bar can be megabytes. An empty log answers with a problem.
  const asked = request("GET", `v1/jobs/${job}/log`, { headers: { Range: "bytes=-2048" } });
  const terminal = new Terminal();
  terminal.write(await asked.then((response) => response.text()).catch(() => ""));
  const line = terminal.lines.findLast(({ text }) => text.trim())?.text ?? "";
  return line.replace(/\|[\s#\u2500-\u259f]+\||[\u2500-\u259f]+/g, " ");
}

export class LogView {
  #box;
  #note = h("p");
  #screen = h("div");
  #terminal = new Terminal();
  #nodes = new Map(); // by line
  #stopper = new AbortController();
  #frame = 0;

  /** With no attempt, it shows only the note. */
  constructor(box, job, attempt, note = "") {
    this.#box = box;
    this.#note.textContent = note;
    box.replaceChildren(this.#note, this.#screen);
    if (attempt) this.#follow(job, attempt);
  }

  close() {
    this.#stopper.abort();
    cancelAnimationFrame(this.#frame);
  }

  async #follow(job, attempt) {
    const { signal } = this.#stopper;
    const decoder = new TextDecoder();
    let offset = null;
    while (!signal.aborted) {
      try {
        const query = { attempt, offset, follow: true, resumable: true };
        const headers = offset === null ? { Range: `bytes=-${TAIL_BYTES}` } : {};
        const response = await request("GET", `v1/jobs/${job}/log`, { query, headers, signal });
        const start = Number(response.headers.get("Gpuqueue-Start"));
        if (offset === null && start) this.#note.textContent = SKIPPED;
        else if (start > offset)
          this.#write(`\n[gpuqueue: ${start - offset} bytes of output were cut here]\n`);
        offset = start;
        for await (const chunk of chunksOf(response)) {
          offset += chunk.length;
          this.#write(decoder.decode(chunk, { stream: true }));
        }
        const ended = response.headers.get("Gpuqueue-Ended") === "true";
        if (ended && offset >= Number(response.headers.get("Gpuqueue-Offset"))) {
          if (!offset) this.#note.textContent = "It wrote nothing.";
          return;
        }
      } catch (problem) {
        if (!(problem instanceof Problem)) throw problem;
        if (problem.status >= 400 && problem.status < 500)
          return void (this.#note.textContent = problem.message);
      }
      await sleep(500);
    }
  }

  #write(text) {
    this.#terminal.write(text);
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    this.#frame = 0;
    const box = this.#box;
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24;
    const lines = new Set(this.#terminal.lines);
    for (const [line, node] of this.#nodes) {
      if (lines.has(line)) continue;
      node.remove();
      this.#nodes.delete(line);
    }
    for (const line of lines) {
      if (!this.#nodes.has(line)) this.#nodes.set(line, this.#screen.appendChild(h("div")));
      if (line.changed) this.#nodes.get(line).replaceChildren(...runsOf(line));
      line.changed = false;
    }
    if (this.#terminal.dropped) this.#note.textContent = SKIPPED;
    if (atEnd) box.scrollTop = box.scrollHeight;
  }
}

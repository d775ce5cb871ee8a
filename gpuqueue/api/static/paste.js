// The form that takes a pasted list, and shows the jobs that it stands for before they are added.

import { call, sleep } from "./api.js";
import { $, h, render, toast } from "./dom.js";
import { number, plural, sentence, size } from "./format.js";

const SHOWN = 100;
const TYPING_MS = 400;

const form = $("#paste form");
const submit = $("#paste form button");

let previewed = null; // the body that the preview stands for, and a key that makes adding it twice harmless
let edits = 0;

export const openPaste = () => $("#paste").showModal();

function body() {
  const given = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
  return { ...given, ...(given.gpus && { gpus: Number(given.gpus) }), hold: "hold" in given };
}

function plan({ planned, notes }) {
  const staged = planned.some((job) => job.stage);
  const awaited = ({ first, last, evidence }) => {
    const [from, to] = [planned[first].line, planned[last].line];
    return `; waits for ${from === to ? `line ${from}` : `lines ${from}-${to}`}: ${evidence}`;
  };
  const row = ({ line, name, command, gpus, gpu_mem, stage, needs }) => {
    const share = gpu_mem && `, ${typeof gpu_mem === "number" ? size(gpu_mem) : gpu_mem}`;
    const step = staged && `step ${stage + 1}, `;
    const waits = [...new Set(needs.filter((need) => need.evidence).map(awaited))].join("");
    const terms = [name && `${name}, `, step, gpus ? plural(gpus, "GPU") : "no GPU", share, waits];
    return h(
      "li",
      { value: line },
      h("div", {}, h("code", {}, command.slice(0, 500)), h("span", { class: "quiet" }, terms)),
    );
  };
  return [
    h("ol", { tabindex: 0, "aria-label": "The jobs, by line" }, planned.slice(0, SHOWN).map(row)),
    planned.length > SHOWN && h("p", { class: "quiet" }, `And ${number(planned.length - SHOWN)} more.`),
    notes.map((note) => h("p", { class: "quiet" }, note)),
  ];
}

const refusal = (problem) => h("p", { class: "notice fault" }, problem.message);

async function preview() {
  const edit = ++edits;
  Object.assign(submit, { disabled: true, textContent: "Add" });
  await sleep(TYPING_MS);
  if (edit !== edits) return;
  const asked = body();
  if (!asked.text) return render($("#preview"));
  const answer = await call("POST", "v1/lists", { body: { ...asked, dry_run: true } }).catch(
    (problem) => problem,
  );
  if (edit !== edits) return;
  if (answer instanceof Error) return render($("#preview"), refusal(answer));
  render($("#preview"), plan(answer));
  previewed = { body: asked, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  Object.assign(submit, { disabled: false, textContent: `Add ${plural(answer.count, "job")}` });
}

async function add(event) {
  event.preventDefault();
  if (submit.disabled) return;
  submit.disabled = true;
  try {
    const added = await call("POST", "v1/lists", {
      body: previewed.body,
      headers: { "Idempotency-Key": previewed.key },
    });
    form.elements.text.value = "";
    preview();
    $("#paste").close();
    toast(`Added ${plural(added.count, "job")} as batch ${added.batch}.`);
  } catch (problem) {
    submit.disabled = false;
    toast(sentence(problem.message));
  }
}

form.addEventListener("input", preview);
form.addEventListener("submit", add);
form.addEventListener(
  "keydown",
  (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && add(event),
);
$("#add").addEventListener("click", openPaste);

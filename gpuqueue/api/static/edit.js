// The form that changes a job's options.

import { change } from "./changes.js";
import { $, render, toast } from "./dom.js";
import { fieldsOf, refusal, valueOf } from "./forms.js";

const CAN_BE_UNSET = ["gpus", "gpu_mem", "time", "retries"];

const form = $("#edit form");

let id = null;

export function openEdit(job, options) {
  id = job.id;
  for (const field of fieldsOf(form)) field.defaultValue = options[field.name];
  form.reset();
  form.elements.gpus.disabled = job.state === "running";
  render($("#edit-title"), `Edit job ${id}`);
  render($("#edit-refusal"));
  $("#edit").showModal();
}

/** It sends only what was changed, since the form shows sizes and times rounded. */
async function save(event) {
  event.preventDefault();
  const body = { unset: [] };
  const changed = fieldsOf(form).filter((field) => field.value !== field.defaultValue);
  for (const field of changed) {
    if (valueOf(field) === "" && CAN_BE_UNSET.includes(field.name)) body.unset.push(field.name);
    else body[field.name] = valueOf(field);
  }
  try {
    if (changed.length) await change("PATCH", `v1/jobs/${id}`, { body });
    $("#edit").close();
    toast(changed.length ? `Changed: job ${id}.` : "Nothing was changed.");
  } catch (problem) {
    render($("#edit-refusal"), refusal(form, problem));
  }
}

form.addEventListener("submit", save);

// What the forms share: their values, and the daemon's messages in the words of their labels.

import { h } from "./dom.js";
import { prose } from "./format.js";

/** A field's value as the daemon takes it. */
export function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if (field.type === "textarea") return field.value;
  return field.inputMode === "numeric" && /^\s*-?\d+\s*$/.test(field.value)
    ? Number(field.value)
    : field.value.trim();
}

export const fieldsOf = (form) => [...form.querySelectorAll("[name]")];

/** The daemon names a field as in `gpu_mem:` or `--gpu-mem`, and a line as in `list:3:`. Quotations stay as they are. */
export function inFormWords(form, message) {
  const labels = new Map(
    fieldsOf(form).map((field) => [field.name, field.labels[0].firstChild.textContent.trim().split(",")[0]]),
  );
  return message
    .replace(/^list:([\d,]+)/, (_, lines) =>
      lines.includes(",") ? `Lines ${lines.replaceAll(",", ", ")}` : `Line ${lines}`,
    )
    .replace(/^list\b/, "The list")
    .replace(/\badd --order (\w+)/g, "set --order to $1")
    .replace("--dry-run shows", "The list below shows")
    .replace("Check --dry-run", "Check the list below")
    .replace(/ See \/openapi\.json\.$/, "")
    .replace(/`[^`]*`|(?<!\w)'[^']*'|(?<=^|^Line \d+: )(\w+)(?=:)|--([a-z-]+)/g, (found, field, flag) => {
      const label = labels.get(field ?? flag?.replaceAll("-", "_"));
      if (!label) return found;
      return field ? label : `“${label}”`;
    });
}

export const refusal = (form, problem) =>
  h("p", { class: "notice fault" }, prose(inFormWords(form, problem.message)));

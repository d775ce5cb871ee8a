// A plot of a metric against an argument: a dot for each job, and a line through the means.

import { jobHref } from "./address.js";
import { h, svg, textWidth } from "./dom.js";
import { figure, number, plural } from "./format.js";

const HEIGHT = 220;
const MARGIN = { top: 10, right: 8, bottom: 24 };
const INSET = 30; // keeps the outer dots and their labels off the edges
const FONT = 11;
const MOST_DOTS = 2000;
const LOGARITHMIC_FROM = 30; // the ratio of the largest value to the smallest

const isNumber = (value) => String(value).trim() !== "" && Number.isFinite(Number(value));

/** The argument's values from left to right, each with its place from 0 to 1. */
function scale(values) {
  if (values.length === 1) return { places: new Map([[values[0], 0.5]]) };
  if (!values.every(isNumber)) {
    values.sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    return { places: new Map(values.map((value, place) => [value, place / (values.length - 1)])) };
  }
  values.sort((a, b) => a - b);
  const isLogarithmic = values[0] > 0 && values.at(-1) / values[0] >= LOGARITHMIC_FROM;
  const measure = isLogarithmic ? Math.log : Number;
  const [low, high] = [measure(values[0]), measure(values.at(-1))];
  const places = new Map(values.map((value) => [value, (measure(value) - low) / (high - low || 1)]));
  return { places, isNumeric: true, isLogarithmic };
}

/** Round levels, from one at or below `low` to one at or above `high`. */
function levels(low, high) {
  if (low === high) [low, high] = [low - (Math.abs(low) || 1) / 10, high + (Math.abs(high) || 1) / 10];
  const unit = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = unit * [1, 2, 5, 10].find((each) => 4 * each * unit >= 0.999 * (high - low));
  const [first, last] = [Math.floor(low / step), Math.ceil(high / step)];
  return Array.from({ length: last - first + 1 }, (_, place) => +((first + place) * step).toPrecision(12));
}

/** Leaves out each label that would touch the one before it. */
function labels(values, x) {
  let reached = -Infinity;
  return values.map((value) => {
    const text = value.length > 12 && !isNumber(value) ? `…${value.slice(-11)}` : value;
    const half = textWidth(text, FONT) / 2;
    if (x(value) - half < reached + 8) return null;
    reached = x(value) + half;
    return svg("text", { x: x(value), y: HEIGHT - 6, "text-anchor": "middle" }, text);
  });
}

export function plot(rows, argument, metric, width) {
  const known = rows.filter((row) => row[argument] != null && Number.isFinite(row[metric]));
  if (!known.length) return h("p", { class: "empty" }, `No job has both ${argument} and ${metric}.`);
  const groups = new Map(known.map((row) => [String(row[argument]), []]));
  for (const row of known) if (row.state === "succeeded") groups.get(String(row[argument])).push(row[metric]);
  const diverged = rows.filter((row) => typeof row[metric] === "string").length;
  const { places, isNumeric, isLogarithmic } = scale([...groups.keys()]);
  const sorted = known.map((row) => row[metric]).sort((a, b) => a - b);
  const marks = levels(sorted[0], sorted.at(-1));
  const left = 8 + Math.max(...marks.map((mark) => textWidth(String(mark), FONT)));
  const x = (value) => left + INSET + places.get(String(value)) * (width - left - MARGIN.right - 2 * INSET);
  const share = (value) => (marks.at(-1) - value) / (marks.at(-1) - marks[0]);
  const y = (value) => MARGIN.top + share(value) * (HEIGHT - MARGIN.top - MARGIN.bottom);

  const level = (mark) => [
    svg("path", { class: "grid", d: `M${left} ${y(mark)}H${width - MARGIN.right}` }),
    svg("text", { x: left - 6, y: y(mark) + 4, "text-anchor": "end" }, String(mark)),
  ];
  const mean = (value) => groups.get(value).reduce((sum, each) => sum + each) / groups.get(value).length;
  // Names have no order, so their means are not joined.
  const averaged = [...places.keys()].filter((value) => groups.get(value).length);
  const means = averaged.map((value, place) =>
    isNumeric
      ? `${place ? "L" : "M"}${x(value)} ${y(mean(value))}`
      : `M${x(value) - 12} ${y(mean(value))}h24`,
  );
  const dot = (row) =>
    svg(
      "a",
      { href: jobHref(row.id), tabindex: -1, "data-key": row.id },
      svg("title", {}, `Job ${row.id}: ${argument}=${row[argument]}, ${metric}=${figure(row[metric])}`),
      svg("circle", { class: row.state, cx: x(row[argument]), cy: y(row[metric]), r: 4.5 }),
    );
  const notes = [
    "A dot is a job. It is filled once the job has succeeded, and the line shows the means of those.",
    diverged && `Left out: ${plural(diverged, "job")} whose ${metric} is nan or inf.`,
    isLogarithmic && `The axis of ${argument} is logarithmic.`,
    known.length > MOST_DOTS && `Only the first ${number(MOST_DOTS)} jobs have a dot.`,
  ];
  return [
    svg(
      "svg",
      { width, height: HEIGHT, role: "img", "aria-label": `${metric} against ${argument}` },
      marks.map(level),
      labels([...places.keys()], x),
      svg("path", { class: "mean", d: means.join("") }),
      known.slice(0, MOST_DOTS).map(dot),
    ),
    h("p", { class: "quiet" }, notes.filter(Boolean).join(" ")),
  ];
}

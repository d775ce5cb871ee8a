// Turns a line of a terminal into coloured text.

import { h } from "./dom.js";
import { PALETTE } from "./terminal.js";

const SCREEN = [20, 23, 29];
const [BLACK, WHITE] = [
  [0, 0, 0],
  [255, 255, 255],
];
const LEAST_CONTRAST = 4.5; // as the Web Content Accessibility Guidelines ask of text

function luminance(colour) {
  const [red, green, blue] = colour
    .map((part) => part / 255)
    .map((part) => (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4));
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function contrast(one, other) {
  const [a, b] = [luminance(one) + 0.05, luminance(other) + 0.05];
  return Math.max(a / b, b / a);
}

/** The palette is made for text on a dark screen, so text on one of its colours is often too faint. */
function readable(colour, background) {
  if (contrast(colour, background) >= LEAST_CONTRAST) return colour;
  return contrast(BLACK, background) > contrast(WHITE, background) ? BLACK : WHITE;
}

function styled(text, { color, background, inverse, ...switches }) {
  if (inverse) [color, background] = [background ?? SCREEN, color ?? PALETTE[7]];
  if (background) color = readable(color ?? PALETTE[7], background);
  const names = Object.keys(switches).filter((name) => switches[name]);
  if (!color && !names.length) return text;
  const span = h("span", { class: names.join(" ") }, text);
  if (color) span.style.color = `rgb(${color})`;
  if (background) span.style.backgroundColor = `rgb(${background})`;
  return span;
}

/** A string or an element for each run of characters with one style. */
export function runsOf({ text, styles }) {
  const runs = [];
  for (let start = 0, end = 1; start < text.length; end++) {
    if (styles[end] === styles[start]) continue;
    runs.push(styled(text.slice(start, end), styles[start]));
    start = end;
  }
  return runs;
}

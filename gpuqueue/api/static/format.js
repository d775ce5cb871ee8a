// Numbers, sizes and times as words.

import { now } from "./state.js";

const GIB = 2 ** 30;

export const seconds = (moment) => Date.parse(moment) / 1000;

export const number = (count) => count.toLocaleString("en");

export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export const gib = (bytes) => String(+(bytes / GIB).toFixed(1));

export const size = (bytes) => (bytes >= GIB ? `${gib(bytes)} GiB` : `${Math.round(bytes / 2 ** 20)} MiB`);

export function duration(length) {
  const whole = Math.max(0, Math.round(length));
  const [days, hours, minutes] = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60].map(Math.floor);
  if (days) return `${days}d ${hours}h`;
  if (hours) return `${hours}h ${minutes}m`;
  return minutes ? `${minutes}m ${whole % 60}s` : `${whole}s`;
}

/** The time of day, with the date unless it is today. */
export function clock(at, precise = false) {
  const date = new Date(at * 1000);
  const time = date.toTimeString().slice(0, precise ? 8 : 5);
  if (date.toDateString() === new Date().toDateString()) return time;
  return `${date.toLocaleDateString("en", { month: "short", day: "numeric" })} ${time}`;
}

/** A forecast, with no more precision than it has. */
export function expected(moment) {
  const wait = seconds(moment) - now();
  if (wait < 60) return "within a minute";
  return wait < 3600 ? `in about ${Math.round(wait / 60)} min` : `around ${clock(seconds(moment))}`;
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** The class that gives a job the same colour everywhere. */
export const hue = (job) => `hue${job % 8}`;

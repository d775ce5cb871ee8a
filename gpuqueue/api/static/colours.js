// Gives each job one colour for the whole page, other than those of its neighbours on a GPU.

import { state } from "./state.js";

const HUES = 8;

const chosen = new Map(); // by job

/** The job's class in CSS. */
export const hue = (job) => `hue${chosen.get(Number(job)) ?? job % HUES}`;

export const hasColour = (job) => chosen.has(job);

/** `neighbours` has the nearest first. The job gets a hue that none of them has, or else that of the farthest. */
export function colour(job, neighbours) {
  const taken = neighbours.filter((other) => other !== job).map((other) => chosen.get(other));
  const distance = (each) => (taken.includes(each) ? taken.indexOf(each) : Infinity);
  const first = chosen.get(job) ?? job % HUES;
  const hues = Array.from({ length: HUES }, (_, place) => (first + place) % HUES);
  const best = hues.reduce((sofar, each) => (distance(each) > distance(sofar) ? each : sofar));
  // A job changes its colour only for one that is free, so colours do not flicker on a crowded GPU.
  if (!chosen.has(job) || distance(best) === Infinity) chosen.set(job, best);
}

/** Colours the jobs that are on the GPUs now. */
export function colourHolders() {
  const cards = Object.values(state.holders).map((holders) => holders.map(({ job }) => job));
  for (const job of new Set(cards.flat())) {
    const around = cards
      .filter((jobs) => jobs.includes(job))
      .flatMap((jobs) => jobs.map((other, place) => [other, Math.abs(place - jobs.indexOf(job))]));
    colour(
      job,
      around.sort(([, a], [, b]) => a - b).map(([other]) => other),
    );
  }
}

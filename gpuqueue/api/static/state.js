// What several parts of the page need to know.

export const state = {
  me: null, // the body of /v1/me
  machine: { gpus: [], paused: false, detail: null }, // of /v1/gpus
  overview: { counts: {}, expected_starts: {}, stall: null }, // of /v1/overview
  reach: 900, // how many seconds the charts go back
  skew: 0, // the daemon's clock less ours, in seconds
};

export const now = () => Date.now() / 1000 + state.skew;

export const oversees = (job) => job.command !== null;

export const countOf = (states, user) =>
  Object.entries(state.overview.counts)
    .filter(([name]) => !user || name === user)
    .reduce((sum, [, counts]) => states.reduce((more, each) => more + counts[each], sum), 0);

// What several parts of the page need to know.

export const state = {
  token: null, // this tab's
  link: "connecting", // or "live", "lost" or "out" (signed out)
  heardAt: null, // when the daemon last answered, on its clock
  troubles: new Map(), // why parts of the page could not be loaded
  me: null, // this and the next two come with each pulse
  machine: { gpus: [], paused: false, detail: null },
  holders: {},
  overview: { counts: {}, expected_starts: {}, stall: null }, // the body of /v1/overview
  reach: 900, // how many seconds the charts go back
  skew: 0, // the daemon's clock less ours, in seconds
};

export const now = () => Date.now() / 1000 + state.skew;

/** Whether the user may read the commands, logs and results of this owner's jobs. */
export const oversees = (owner) => state.me.admin || state.me.user === owner;

export const mayChange = (owner) => oversees(owner) && !state.me.read_only;

export const countOf = (states, user) =>
  Object.entries(state.overview.counts)
    .filter(([name]) => !user || name === user)
    .reduce((sum, [, counts]) => states.reduce((more, each) => more + counts[each], sum), 0);

// What the user has chosen. It lives in the URL, so a link or a reload restores it.

const DEFAULTS = {
  run: "", pattern: "", stat: "absmax", scale: "relative", mode: "", rank: "", start: "", stop: "",
  rows: "", name: "", step: "", call: "", axes: "", index: "", window: "", part: "",
  pins: "[]", hidden: "[]", smoothing: "0", log: "", explain: "", other: "",
};

export const UNZOOMED = { start: "", stop: "", rows: "" };

export const view = {};

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key in DEFAULTS) view[key] = given.get(key) ?? DEFAULTS[key];
}

/** The texts in `pins` or `hidden`. */
export function listed(key) {
  try {
    return [...JSON.parse(view[key])].map(String);
  } catch {
    return []; // the URL was edited by hand
  }
}

/** The statistic to show of a tensor, also while the map shows logged numbers. */
export const tensorStat = () => (view.stat === "value" ? "absmax" : view.stat);

/** With `replace`, the Back button passes over the view before. */
export function change(changes, { replace = false } = {}) {
  const next = Object.entries({ ...view, ...changes });
  const hash = new URLSearchParams(next.filter(([key, value]) => `${value}` !== DEFAULTS[key]));
  history[replace ? "replaceState" : "pushState"](null, "", `#${hash}`);
  dispatchEvent(new Event("hashchange"));
}

/** Shows a name's details, and forgets the slice of the name before. */
export function choose(name, changes = {}) {
  const slice = name === view.name ? {} : { step: "", call: "", axes: "", index: "", window: "" };
  change({ name, ...slice, ...changes });
}

export function zoomToSteps(first, last) {
  const start = Math.round(first);
  return { start, stop: Math.max(Math.round(last), start) + 1 };
}

export const onChange = (listener) => addEventListener("hashchange", listener);

readUrl();
onChange(readUrl);

// What the user has chosen. It lives in the URL, so a link or a reload restores it.

const DEFAULTS = {
  run: "0", pattern: "", stat: "absmax", scale: "log", mode: "", rank: "", start: "", stop: "",
  rows: "", name: "", step: "", call: "", axes: "", index: "", window: "",
};

export const UNZOOMED = { start: "", stop: "", rows: "" };

export const view = {};

function readUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const key in DEFAULTS) view[key] = given.get(key) ?? DEFAULTS[key];
}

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

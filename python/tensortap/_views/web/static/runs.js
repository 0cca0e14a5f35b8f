// The runs: a chip for each that is shown, and a table of all with their meta.
import { element, fill, find } from "./dom.js";
import { counted, printable, whole } from "./format.js";
import { change, listed } from "./view.js";

const COLOURS = ["#3d9cf0", "#d9a21b", "#22b07d", "#b074f0", "#f0703d", "#22b5c9", "#e06aa8", "#8bb335"];
const MOST_CHIPS = 6;
const colours = new Map();

/** A run keeps its colour when others come and go. */
export function runColour(label) {
  if (!colours.has(label)) colours.set(label, COLOURS[colours.size % COLOURS.length]);
  return colours.get(label);
}

export function runDot(label) {
  const dot = element("i", { className: "swatch run" });
  dot.style.background = runColour(label);
  return dot;
}

export function lastStep(run) {
  const steps = (run.ranks ?? []).map((rank) => rank.step).filter((step) => step !== null);
  return steps.length ? Math.max(...steps) : null;
}

const stateOf = (run) => run.state ?? "unreadable";

function chip(run, chosen) {
  const properties = { ariaPressed: `${chosen}`, onclick: () => change({ run: run.label, rows: "", explain: "" }) };
  const state = element("small", { className: stateOf(run) }, stateOf(run));
  return element("button", properties, runDot(run.label), printable(run.label), state);
}

/** Nested mappings become dotted keys. */
function flat(meta, prefix = "") {
  return Object.entries(meta ?? {}).flatMap(([key, value]) => {
    if (value?.constructor === Object) return flat(value, `${prefix}${key}.`);
    return [[prefix + key, typeof value === "string" ? value : JSON.stringify(value)]];
  });
}

function table(runs, chosen) {
  const metas = runs.map((run) => new Map(flat(run.meta)));
  const differs = (key) => new Set(metas.map((meta) => meta.get(key))).size > 1;
  // The keys that tell the runs apart come first.
  const keys = [...new Set(metas.flatMap((meta) => [...meta.keys()]))].sort((a, b) => differs(b) - differs(a));
  const cell = (tag, text, className = "") => element(tag, { className }, printable(text));
  const row = (run, i) => {
    const others = listed("hidden").filter((label) => label !== run.label);
    const box = element("input", {
      type: "checkbox", ariaLabel: `Show ${printable(run.label)}`, disabled: run === chosen,
      checked: run === chosen || !listed("hidden").includes(run.label),
      onchange: () => change({ hidden: JSON.stringify(box.checked ? others : [...others, run.label]) }),
    });
    const step = lastStep(run);
    const facts = [step === null ? "–" : whole(step), whole(run.alert_count ?? 0)];
    return element(
      "tr", {}, element("td", {}, box), element("td", {}, chip(run, run === chosen)),
      ...facts.map((text) => cell("td", text)),
      ...keys.map((key) => cell("td", metas[i].get(key) ?? "", differs(key) ? "" : "same")),
    );
  };
  const heading = element("tr", {}, ...["show", "run", "step", "alerts", ...keys].map((text) => cell("th", text)));
  return [heading, ...runs.map(row)];
}

export function updateRuns({ runs, run, shown }) {
  for (const each of runs) runColour(each.label);
  const chips = runs.filter((each) => shown.includes(each.label));
  const few = chips.length <= MOST_CHIPS ? chips : [run];
  fill(find("#runs"), [few.map((each) => [each.label, each.state]), run.label], () =>
    few.map((each) => chip(each, each === run)),
  );
  const root = find("#run-table");
  root.hidden = runs.length < 2 && !flat(run.meta).length;
  find("summary", root).textContent = `${counted(runs.length, "run")}, with meta`;
  const facts = runs.map((each) => [each.label, each.state, lastStep(each), each.alert_count]);
  fill(find("table", root), [facts, run.label, shown], () => table(runs, run));
}

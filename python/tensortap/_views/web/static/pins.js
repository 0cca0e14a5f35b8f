// The curves at the top: the loss, the learning rate and the gradient norm, then what is pinned.
import { get } from "./api.js";
import { overSteps } from "./charts.js";
import { element, fill, find } from "./dom.js";
import { Feed } from "./feed.js";
import { asPattern, counted, printable } from "./format.js";
import { lastValue, tracesOf } from "./traces.js";
import { change, choose, listed, tensorStat, view } from "./view.js";

const root = find("#pins");
const MOST = 24;
const setPins = (pins) => change({ pins: JSON.stringify([...new Set(pins)]) });

export const pin = (pattern) => pattern && setPins([...listed("pins"), pattern]);

find("#pin-pattern").onchange = ({ target }) => {
  pin(target.value.trim());
  target.value = "";
};
find("#smoothing").onchange = ({ target }) => change({ smoothing: target.value });
find("#log").onchange = ({ target }) => change({ log: target.checked ? "1" : "" });

/** Without a name, a curve is the norm of `grad/*` together. */
function headlineCurves({ listings, headlines }) {
  const curves = Object.values(headlines).map((name) => ({ name, stat: "" }));
  const hasGradients = listings.some(({ name, stats }) => stats && name.startsWith("grad/"));
  return !headlines.grad_norm && hasGradients ? [...curves, {}] : curves;
}

let drawable = new Map();

/** A pin that matches nothing still gets a chart, by which it can be removed. */
async function pinnedCurves(pattern, stat, question) {
  const names = drawable.has(pattern) ? [pattern] : await get("matches", { ...question, pattern: asPattern(pattern) });
  const curves = names.filter((name) => drawable.has(name)).map((name) => ({ name, stat: drawable.get(name) ? stat : "", pattern }));
  return curves.length ? curves : [{ name: pattern, stat: "", pattern }];
}

async function load({ first, pins, stat, runs, log, ...question }) {
  const pinned = await Promise.all(pins.map((pattern) => pinnedCurves(pattern, stat, { ...question, run: runs.at(-1) })));
  const all = [...first, ...pinned.flat()];
  const curves = all.slice(0, MOST);
  const ask = (curve, run) =>
    get(curve.name ? "curves" : "gradient_norm", { ...question, run, name: curve.name, stats: curve.stat }).catch((error) => ({ error }));
  const answers = await Promise.all(curves.map((curve) => Promise.all(runs.map((run) => ask(curve, run)))));
  return { curves, count: all.length, answers };
}

function card({ name, stat, pattern }) {
  const title = name ? printable(name) + (stat && ` ${stat}`) : "norm of grad/*";
  const open = element("button", { className: "link", title, disabled: !name, onclick: () => choose(name) }, title);
  const onclick = () => setPins(listed("pins").filter((each) => each !== pattern));
  const unpin = pattern ? [element("button", { className: "link", title: `Unpin ${printable(pattern)}`, onclick }, "×")] : [];
  return element("div", {}, element("h2", {}, open, element("small"), ...unpin), element("div", { className: "chart" }));
}

function draw(target, { name, stat }, answers, { runs, rank, log }) {
  const own = answers.at(-1);
  const notes = [
    own.error?.message ?? lastValue(own.curves[stat || "value"]),
    !name && `${rank && rank !== "all" ? `rank ${rank}` : "one rank"}`,
    own.width > 1 && `at most, over ${counted(own.width, "step")}`,
  ];
  const note = printable(notes.filter(Boolean).join(" · "));
  Object.assign(find("small", target), { textContent: note, title: note });
  const traces = answers.flatMap((answer, i) => (answer.error ? [] : tracesOf(answer, [stat || "value"], runs[i], runs)));
  return overSteps(find(".chart", target), traces, log);
}

async function show({ curves, count, answers }, question) {
  const body = find(".body", root);
  find(".message", root).textContent = count > MOST ? `The first ${MOST} of ${counted(count, "curve")}.` : "";
  fill(body, curves, () => curves.map(card));
  await Promise.all(curves.map((curve, i) => draw(body.children[i], curve, answers[i], question)));
}

const feed = new Feed(load, show, (error) => (find(".message", root).textContent = printable(error.message)));

export function updatePins(context) {
  find("#log").checked = view.log !== "";
  if (document.activeElement !== find("#smoothing")) find("#smoothing").value = view.smoothing;
  // For each name with a curve, whether that needs a statistic.
  drawable = new Map(context.listings.filter(({ numbers, stats }) => numbers || stats).map(({ name, stats }) => [name, stats]));
  const curves = { first: headlineCurves(context), pins: listed("pins"), stat: tensorStat(), runs: context.shown };
  const looks = { smoothing: view.smoothing, log: view.log !== "", buckets: 256 };
  feed.ask({ ...context.scope, ...curves, ...looks }, `${context.versionOfAll} ${drawable.size}`);
}

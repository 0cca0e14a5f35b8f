// The chosen name's curves, with every run overlaid.
import { get } from "../api.js";
import { overSteps } from "../charts.js";
import { element, fill, find } from "../dom.js";
import { lastValue, tracesOf } from "../traces.js";
import { tensorStat, view } from "../view.js";
import { panel } from "./panel.js";

const root = find("#curves");
const SPREAD = ["min", "mean", "max"];

function load({ runs, charts, log, ...question }) {
  const stats = [...new Set(charts.flat())].filter((stat) => stat !== "value");
  return Promise.all(runs.map((run) => get("curves", { ...question, run, stats: `${stats}` })));
}

function draw(target, answers, stats, { runs, log }) {
  find("small", target).textContent = stats.length > 1 ? "" : lastValue(answers.at(-1).curves[stats[0]]);
  const traces = answers.flatMap((answer, i) => tracesOf(answer, stats, runs[i], runs));
  return overSteps(find(".chart", target), traces, log && stats.length === 1);
}

async function show(answers, question) {
  if (answers.every(({ curves }) => !Object.values(curves)[0][0].length)) {
    throw new Error("There are no statistics or numbers of that name in these steps.");
  }
  const { charts } = question;
  const body = find(".body", root);
  fill(body, charts, () =>
    charts.map((stats) => {
      const title = element("h2", {}, stats.join(", "), element("small"));
      return element("div", {}, title, element("div", { className: "chart" }));
    }),
  );
  await Promise.all(charts.map((stats, i) => draw(body.children[i], answers, stats, question)));
}

const update = panel(root, load, show);

export function updateCurves({ name, listing, scope, shown, versionOfAll }) {
  const charts = listing?.isNumber ? [["value"]] : [[tensorStat()], SPREAD];
  const question = { ...scope, name, charts, runs: shown, log: view.log !== "" };
  update(name && (listing?.hasCurves ?? true) && question, versionOfAll);
}

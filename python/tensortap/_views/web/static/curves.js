// The chosen name's curves, with every run overlaid.
import { get } from "./api.js";
import { MARK_AXIS, STEP_HANDLERS, chart, markTrace, stepAxis } from "./charts.js";
import { element, fill, find, theme } from "./dom.js";
import { NAN, marksText, number } from "./format.js";
import { panel } from "./panel.js";
import { runColour } from "./status.js";
import { view } from "./view.js";

const root = find("#curves");
const SPREAD = ["min", "mean", "max"];

function load({ runs, charts, ...question }) {
  const stats = [...new Set(charts.flat())].filter((stat) => stat !== "value");
  return Promise.all(runs.map((run) => get("curves", { ...question, run, stats: `${stats}` })));
}

function tracesOf({ curves, marked, marks }, stats, colour, overlaid) {
  const lines = stats.map((stat) => {
    const [x, y] = curves[stat];
    const isEdge = stats.length > 1 && stat !== "mean";
    return {
      x, y,
      mode: x.length < 40 ? "lines+markers" : "lines",
      line: { color: colour, width: isEdge ? 0.8 : 1.6 },
      marker: { size: 4 },
      opacity: isEdge ? 0.6 : 1,
      hovertemplate: `step %{x}: ${stat} %{y:.5~g}<extra></extra>`,
    };
  });
  const colours = marks.map((mark) => (overlaid ? colour : theme(mark & NAN ? "nan" : "infinity")));
  return [...lines, markTrace(marked, marks.map(marksText), colours)];
}

function draw(target, answers, stats, runs) {
  const curves = answers.flatMap((answer) => stats.map((stat) => answer.curves[stat]));
  const steps = curves.flatMap(([x]) => x);
  const values = curves.flatMap(([, y]) => y).filter((value) => value !== null);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  const layout = {
    xaxis: stepAxis(Math.min(...steps), Math.max(...steps)),
    yaxis: { fixedrange: true, nticks: 6, type: least > 0 && most > 100 * least ? "log" : "linear" },
    ...MARK_AXIS,
  };
  const traces = answers.flatMap((answer, i) => tracesOf(answer, stats, runColour(runs[i]), runs.length > 1));
  const latest = answers.at(-1).curves[stats[0]][1].at(-1);
  find("small", target).textContent =
    stats.length > 1 || latest === undefined ? "" : `last ${latest === null ? "not finite" : number(latest, 5)}`;
  return chart(find(".chart", target), traces, layout, STEP_HANDLERS);
}

async function show(answers, { charts, runs }) {
  if (answers.every(({ curves }) => !Object.values(curves)[0][0].length)) {
    throw new Error("There are no statistics or numbers of that name in these steps.");
  }
  const body = find(".body", root);
  fill(body, charts, () =>
    charts.map((stats) => {
      const title = element("h2", {}, stats.join(", "), element("small"));
      return element("div", {}, title, element("div", { className: "chart" }));
    }),
  );
  await Promise.all(charts.map((stats, i) => draw(body.children[i], answers, stats, runs)));
}

const update = panel(root, load, show);

export function updateCurves({ name, listing, scope, runs, index, versionOfAll }) {
  const stat = view.stat === "value" ? "absmax" : view.stat;
  const charts = listing?.isNumber ? [["value"]] : [[stat], SPREAD];
  // The chosen run is drawn last, on top.
  const others = [...runs.keys()].filter((run) => run !== index && !runs[run].error);
  const question = { ...scope, name, charts, runs: [...others, index] };
  update(name && !listing?.onlyHistograms && question, versionOfAll);
}

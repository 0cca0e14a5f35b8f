// The chosen name's statistic against depth, for every run.
import { get } from "../api.js";
import { chart, valueAxis } from "../charts.js";
import { find } from "../dom.js";
import { LAYER, whole } from "../format.js";
import { runColour } from "../runs.js";
import { choose, tensorStat, view } from "../view.js";
import { panel } from "./panel.js";

const root = find("#layers");

const load = ({ runs, log, ...question }) => Promise.all(runs.map((run) => get("layers", { ...question, run })));

function show(answers, { runs, name, stat, log }) {
  const steps = [...new Set(answers.map(({ step }) => step).filter((step) => step !== null))];
  find("small", root).textContent = `${stat} at step ${steps.map(whole).join(" or ")}`;
  const traces = answers.map(({ step, layers, values }, i) => ({
    x: layers, y: values, mode: "lines+markers", line: { color: runColour(runs[i]), width: 1.6 }, marker: { size: 5 },
    hovertemplate: `layer %{x}, step ${step}: %{y:.5~g}<extra></extra>`,
  }));
  const deepest = Math.max(...answers.flatMap(({ layers }) => layers));
  const layout = {
    xaxis: { title: { text: "layer", standoff: 2 }, showgrid: false, fixedrange: true, ...(deepest < 12 && { dtick: 1 }) },
    yaxis: valueAxis(answers.flatMap(({ values }) => values), log),
  };
  const onClick = (point) => choose(name.replace(LAYER, point.x), { step: view.step });
  return chart(find(".chart", root), traces, layout, { onClick });
}

const update = panel(root, load, show);

export function updateLayers({ name, listing, scope: { mode, rank }, shown, versionOfAll }) {
  const question = { name, mode, rank, stat: tensorStat(), step: view.step, runs: shown, log: view.log !== "" };
  update(listing?.stats && LAYER.test(name) && question, versionOfAll);
}

// What `diagnose` says of a step, and what `diff` says of two runs.
import { get } from "../api.js";
import { chart, valueAxis } from "../charts.js";
import { fill, find, theme } from "../dom.js";
import { printable, whole } from "../format.js";
import { change, choose, view } from "../view.js";
import { panel } from "./panel.js";

const [explanation, comparison] = [find("#explanation"), find("#comparison")];
const other = find("#other");
find("button", explanation).onclick = () => change({ explain: "" });
other.onchange = () => change({ other: other.value });

function write(root, text) {
  find("pre", root).textContent = text.split("\n").map(printable).join("\n");
}

function showExplanation({ text }, { step }) {
  find("small", explanation).textContent = `of step ${whole(Number(step))}`;
  write(explanation, text);
}

/** Plotly reads markup in text. */
const escaped = (name) => printable(name).replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`);

function showComparison({ text, step, names, errors, suspect }) {
  write(comparison, text);
  find("small", comparison).textContent = step === null ? "" : `relative error at step ${whole(step)}`;
  const trace = {
    x: [...names.keys()], y: errors, text: names.map(escaped), mode: "lines+markers",
    line: { color: theme("faint"), width: 1 },
    marker: {
      size: names.map((name) => (name === suspect?.name ? 9 : 4)),
      color: names.map((name) => theme(name === suspect?.name ? "nan" : "accent")),
    },
    hovertemplate: "%{text}: %{y:.3~g}<extra></extra>",
  };
  const xaxis = { title: { text: "tensors, in the order of execution", standoff: 2 }, showgrid: false, fixedrange: true };
  const onClick = (point) => choose(names[point.x], { step });
  return chart(find(".chart", comparison), [trace], { xaxis, yaxis: valueAxis(errors, true) }, { onClick });
}

const askExplanation = panel(explanation, (question) => get("explanation", question), showExplanation);
const askComparison = panel(comparison, (question) => get("comparison", question), showComparison);

export function updateReports({ runs, run, scope }) {
  const others = runs.filter((each) => each !== run && !each.error).map((each) => each.label);
  const chosen = others.includes(view.other) ? view.other : "";
  fill(other, [others, chosen], () => [
    new Option("diff with…", ""),
    ...others.map((label) => new Option(printable(label), label, false, label === chosen)),
  ]);
  other.hidden = !others.length;
  // Both read much, so a live run is not read again until it ends.
  askExplanation(view.explain && { run: run.label, mode: scope.mode, step: view.explain }, run.state);
  askComparison(chosen && { ...scope, rank: "", run: run.label, other: chosen }, run.state);
}

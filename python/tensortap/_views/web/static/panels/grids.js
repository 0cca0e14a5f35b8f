// The chosen name by rank, and by the index of its vector, against steps.
import { get } from "../api.js";
import { MARK_AXIS, STEP_HANDLERS, chart, markTrace, overSteps, stepAxis } from "../charts.js";
import { fill, find, theme } from "../dom.js";
import { number } from "../format.js";
import { RISING, diverging } from "../map/shading.js";
import { change, tensorStat, view } from "../view.js";
import { panel } from "./panel.js";

const MOST_CURVES = 16;
const marksOf = ({ nonfinite }) => markTrace(nonfinite, nonfinite.map(() => "not finite"), theme("nan"));

function drawMap(root, grid, what) {
  const { steps, lines, values } = grid;
  const sorted = Float64Array.from(values.flat().filter((value) => value !== null)).sort();
  const [least, most] = [sorted[0] ?? 0, sorted.at(-1) ?? 1];
  const logarithmic = least > 0 && most > 100 * least;
  const stops = least < 0 ? diverging() : RISING;
  const ends = logarithmic ? [least, most].map(Math.log10) : [least, most];
  const map = {
    type: "heatmap", x: steps, y: lines, customdata: values, hoverongaps: false, ...(least < 0 && { zmid: 0 }),
    z: logarithmic ? values.map((line) => line.map((value) => value && Math.log10(value))) : values,
    colorscale: stops.map((colour, i) => [i / (stops.length - 1), colour]),
    colorbar: { thickness: 8, outlinewidth: 0, xpad: 4, tickvals: ends, ticktext: [least, most].map((end) => number(end)) },
    hovertemplate: `step %{x}, ${what} %{y}: %{customdata:.5~g}<extra></extra>`,
  };
  const yaxis = { title: { text: what, standoff: 2 }, tickformat: "d", showgrid: false, fixedrange: true, ...(lines.length < 9 && { tickvals: lines }) };
  return chart(find(".chart", root), [map, marksOf(grid)], { xaxis: stepAxis(steps[0], steps.at(-1)), yaxis, ...MARK_AXIS }, STEP_HANDLERS);
}

function drawCurves(root, grid, log) {
  const traces = grid.values.map((y, i) => ({
    x: grid.steps, y, mode: y.length < 40 ? "lines+markers" : "lines", marker: { size: 3 },
    name: `${grid.lines[i]}`, showlegend: true,
    line: { width: 1.3, color: `hsl(${Math.round((320 * i) / grid.lines.length)}, 65%, 52%)` },
    hovertemplate: `step %{x}, index ${grid.lines[i]}: %{y:.5~g}<extra></extra>`,
  }));
  return overSteps(find(".chart", root), [...traces, marksOf(grid)], log);
}

const [ranks, vector] = [find("#ranks"), find("#vector")];
const statChoice = find("select", vector);
statChoice.onchange = () => change({ part: statChoice.value });

const askRanks = panel(ranks, (question) => get("ranks", question), (grid, { stat }) => {
  find("small", ranks).textContent = stat;
  return drawMap(ranks, grid, "rank");
});
const askVector = panel(vector, (question) => get("vector", question), (grid, { log }) =>
  grid.lines.length > MOST_CURVES ? drawMap(vector, grid, "index") : drawCurves(vector, grid, log),
);

export function updateGrids({ run, name, listing, listings, scope, version }) {
  const question = { ...scope, run: run.label, name };
  const hasRanks = run.ranks?.length > 1 && (listing?.stats || listing?.isNumber);
  askRanks(hasRanks && { ...question, rank: "", stat: listing.isNumber ? "" : tensorStat() }, version);

  // Statistics along an axis are shown with their tensor too, if their listener has its usual name.
  const owner = listings.find((each) => each.name === `per/${name}`) ?? listing;
  const stats = owner?.summaries ?? [];
  const stat = [view.part, tensorStat()].find((each) => stats.includes(each)) ?? stats[0];
  fill(statChoice, [stats, stat], () => stats.map((each) => new Option(each, each, false, each === stat)));
  statChoice.hidden = stats.length < 2;
  askVector((stat || listing?.isVector) && { ...question, name: owner.name, stat, log: view.log !== "" }, version);
}

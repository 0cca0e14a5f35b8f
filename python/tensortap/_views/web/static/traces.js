// A run's curves, as Plotly's traces.
import { markTrace } from "./charts.js";
import { theme } from "./dom.js";
import { NAN, marksText, number } from "./format.js";
import { runColour } from "./runs.js";

/** `answer` is the server's for `run`, one of the `runs` in the chart. */
export function tracesOf({ curves, smooth, marked, marks }, stats, run, runs) {
  const colour = runColour(run);
  const line = ([x, y], label, faint) => ({
    x, y,
    mode: x.length < 40 ? "lines+markers" : "lines",
    line: { color: colour, width: faint ? 0.8 : 1.6 },
    marker: { size: 4 },
    opacity: faint ? (smooth ? 0.3 : 0.6) : 1,
    hovertemplate: `step %{x}: ${label} %{y:.5~g}<extra></extra>`,
  });
  const lines = stats.map((stat) => line(curves[stat], stat, smooth || (stats.length > 1 && stat !== "mean")));
  const colours = marks.map((mark) => (runs.length > 1 ? colour : theme(mark & NAN ? "nan" : "infinity")));
  return [...lines, ...(smooth ? [line(smooth, "smoothed")] : []), markTrace(marked, marks.map(marksText), colours)];
}

export function lastValue([, values]) {
  const last = values.at(-1);
  return last === undefined ? "no values" : `last ${last === null ? "not finite" : number(last, 5)}`;
}

// Draws with Plotly. It reads markup in text, so it is never given a name as it is.
import { element, theme } from "./dom.js";
import { number } from "./format.js";
import { UNZOOMED, change, zoomToSteps } from "./view.js";

let library = null;

/** Loaded on first use, which is after the heat map is shown: it is several megabytes. */
function plotly() {
  library ??= new Promise((resolve, reject) => {
    const onerror = () => {
      library = null;
      reject(new Error("The plotting library did not load."));
    };
    const onload = () => resolve(window.Plotly);
    document.head.append(element("script", { src: "plotly.min.js", onload, onerror }));
  });
  return library;
}

const axis = (more) => ({
  gridcolor: theme("line"), zeroline: false, exponentformat: "e", automargin: true,
  ticklabelstandoff: 4, ...more,
});

export function stepAxis(first, last) {
  const few = last - first < 6;
  return { tickformat: ",d", showgrid: false, ...(few && { dtick: 1 }) };
}

/** Logarithmic if asked for or if the values span much, and each label then gives its whole value. */
export function valueAxis(values, log) {
  const sorted = Float64Array.from(values.filter((value) => value !== null)).sort();
  const [least, most] = [sorted.find((value) => value > 0), sorted.at(-1)];
  if (!least || !(log || (sorted[0] > 0 && most > 100 * least))) return { fixedrange: true, nticks: 6, type: "linear" };
  const [low, high] = [Math.floor(Math.log10(least)), Math.ceil(Math.log10(most))];
  const powers = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  const within = (factors) => powers.flatMap((power) => factors.map((factor) => factor * power)).filter((tick) => least <= tick && tick <= most);
  const ticks = [[1], [1, 2, 5], [1, 1.5, 2, 3, 4, 5, 6, 8]].map(within).find((each) => each.length > 2) ?? [least, Math.sqrt(least * most), most];
  const tickvals = ticks.filter((_, i) => i % Math.ceil(ticks.length / 5) === 0);
  return { fixedrange: true, type: "log", tickvals, ticktext: tickvals.map((tick) => number(tick)) };
}

/** `onZoom` gets the new ranges of x and y, or nothing for a reset. */
export async function chart(target, traces, { xaxis, yaxis, ...more }, { onZoom, onClick } = {}) {
  const Plotly = await plotly();
  const isNew = !target.on;
  const layout = {
    margin: { l: 48, r: 8, t: 8, b: 22 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: theme("faint"), family: theme("sans"), size: 11 },
    hoverlabel: { bgcolor: theme("page"), font: { color: theme("text") } },
    showlegend: traces.some((trace) => trace.showlegend),
    legend: { orientation: "h", yanchor: "bottom", y: 1, itemwidth: 30, font: { size: 10 } },
    xaxis: axis(xaxis),
    yaxis: axis(yaxis),
    ...more,
  };
  const config = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" };
  await Plotly.react(target, traces, layout, config);
  target.handlers = { onZoom, onClick };
  if (!isNew) return;
  target.on("plotly_click", (event) => target.handlers.onClick?.(event.points[0]));
  target.on("plotly_doubleclick", () => target.handlers.onZoom?.());
  target.on("plotly_relayout", (event) => {
    const zoomed = Object.keys(event).some((key) => key.includes(".range["));
    if (zoomed) target.handlers.onZoom?.(target.layout.xaxis.range, target.layout.yaxis.range);
  });
}

/** For a chart over steps, whose zoom the whole page shares. */
export const STEP_HANDLERS = {
  onZoom: (steps) => change(steps ? zoomToSteps(...steps) : UNZOOMED),
  onClick: (point) => change({ step: Math.round(point.x) }),
};

/** Crosses along the top of a chart that has MARK_AXIS. */
export const markTrace = (steps, texts, colours) => ({
  x: steps, y: steps.map(() => 0.97), yaxis: "y2", mode: "markers", text: texts, cliponaxis: false, showlegend: false,
  marker: { symbol: "x-thin", size: 6, line: { width: 1.6, color: colours } },
  hovertemplate: "step %{x}: %{text}<extra></extra>",
});

export const MARK_AXIS = { yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true } };

/** Curves and their marks over steps. */
export function overSteps(target, traces, log) {
  const curves = traces.filter((trace) => !trace.yaxis);
  const ends = curves.flatMap(({ x }) => (x.length ? [x[0], x.at(-1)] : []));
  const layout = { xaxis: stepAxis(Math.min(...ends), Math.max(...ends)), yaxis: valueAxis(curves.flatMap(({ y }) => y), log), ...MARK_AXIS };
  return chart(target, traces, layout, STEP_HANDLERS);
}

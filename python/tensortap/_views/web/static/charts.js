// Draws with Plotly. It reads markup in text, so it is never given a name.
import { element, theme } from "./dom.js";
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
    showlegend: false,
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
  x: steps, y: steps.map(() => 0.97), yaxis: "y2", mode: "markers", text: texts, cliponaxis: false,
  marker: { symbol: "x-thin", size: 6, line: { width: 1.6, color: colours } },
  hovertemplate: "step %{x}: %{text}<extra></extra>",
});

export const MARK_AXIS = { yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true } };

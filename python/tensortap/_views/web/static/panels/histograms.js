// The chosen name's histogram over time.
import { get } from "../api.js";
import { MARK_AXIS, STEP_HANDLERS, chart, markTrace, stepAxis } from "../charts.js";
import { find, theme } from "../dom.js";
import { counted, number, whole } from "../format.js";
import { panel } from "./panel.js";

const root = find("#histograms");

function show({ steps, available, scale, edges, shares, non_finite: nonFinite, ticks }) {
  const valueAt = (place) => number(scale * Math.sinh(place));
  const all = counted(available, "step");
  find("small", root).textContent = steps.length < available ? `${whole(steps.length)} of ${all}` : all;
  const map = {
    type: "heatmap", x: steps, y: edges, showscale: false, hoverongaps: false,
    // Logarithmic, since the few values in the tails are the ones that matter.
    z: shares.map((bin) => bin.map((share) => (share > 0 ? Math.log10(share) : null))),
    zmin: -5, zmax: -0.7,
    colorscale: [[0, theme("raised")], [0.55, "#4f8fd0"], [0.85, theme("accent")], [1, theme("text")]],
    text: shares.map((bin, i) =>
      bin.map((share) => `${number(100 * share, 2)}% from ${valueAt(edges[i])} to ${valueAt(edges[i + 1])}`),
    ),
    hovertemplate: "step %{x}: %{text}<extra></extra>",
  };
  const marked = steps.filter((_, i) => nonFinite[i]);
  const texts = nonFinite.filter(Boolean).map((count) => `${whole(count)} not finite`);
  const layout = {
    xaxis: stepAxis(steps[0], steps.at(-1)),
    yaxis: { fixedrange: true, tickvals: ticks.map(([place]) => place), ticktext: ticks.map(([, label]) => label) },
    ...MARK_AXIS,
  };
  return chart(find(".chart", root), [map, markTrace(marked, texts, theme("nan"))], layout, STEP_HANDLERS);
}

const update = panel(root, (question) => get("histograms", question), show);

export function updateHistograms({ name, listing, scope, run, version }) {
  update((listing?.histograms || listing?.tensors) && { ...scope, run: run.label, name }, version);
}

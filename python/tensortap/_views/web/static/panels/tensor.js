// One stored tensor of the chosen name: a slice as an image, and its values as a table.
import { get } from "../api.js";
import { chart } from "../charts.js";
import { element, fill, find, theme } from "../dom.js";
import { NAN, marksText, number } from "../format.js";
import { panel } from "./panel.js";
import { diverging } from "../map/shading.js";
import { change, view } from "../view.js";

const root = find("#tensor");

function numberField(label, value, limits, apply) {
  const onchange = ({ target }) => target.value !== "" && apply(Math.round(target.valueAsNumber));
  return element("label", {}, label, element("input", { type: "number", value, onchange, ...limits }));
}

function stepControls({ step, previous, next, call }) {
  const button = (text, title, to, disabled = to === null) =>
    element("button", { title, disabled, onclick: () => change({ step: to }) }, text);
  return [
    numberField("step", step, {}, (to) => change({ step: to })),
    button("‹", "The stored step before", previous),
    button("›", "The stored step after", next),
    button("latest", "Follow the latest step", "", view.step === ""),
    ...(call > 0 || view.call ? [numberField("call", call, { min: 0 }, (to) => change({ call: to }))] : []),
  ];
}

function sliceControls({ shape, slice }) {
  if (!slice || shape.length < 3) return [];
  const pickers = ["down", "across"].map((label, side) => {
    const onchange = ({ target }) => {
      const axis = Number(target.value);
      const axes = slice.axes.includes(axis) ? slice.axes.toReversed() : slice.axes.with(side, axis);
      change({ axes, window: "" });
    };
    const options = shape.map((_, axis) => new Option(`dim ${axis}`, axis, false, axis === slice.axes[side]));
    return element("label", {}, label, element("select", { onchange }, ...options));
  });
  const fixed = [...shape.keys()].filter((axis) => !slice.axes.includes(axis));
  const fields = fixed.map((axis) =>
    numberField(`dim ${axis}`, slice.index[axis], { min: 0, max: shape[axis] - 1 }, (to) =>
      change({ index: slice.index.with(axis, to) }),
    ),
  );
  return [element("div", { className: "controls slice" }, ...pickers, ...fields)];
}

function tableRows({ table, index, axes }) {
  const [top, left] = axes.map((axis) => index[axis] ?? 0);
  const cell = (text) => element("td", { className: /nan|inf/.test(text) ? "bad" : "" }, text);
  return [
    element("tr", {}, element("th"), ...table[0].map((_, i) => element("th", {}, left + i))),
    ...table.map((line, i) => element("tr", {}, element("th", {}, top + i), ...line.map(cell))),
  ];
}

/** Linear where most values are and logarithmic beyond, or one outlier would flatten the rest. */
function colourAxis(image) {
  const sizes = Float64Array.from(image.flat().filter(Boolean), Math.abs).sort();
  const largest = sizes.at(-1) ?? 1;
  const scale = Math.max(sizes[sizes.length >> 1] ?? 1, largest / 1e6);
  const shadeOf = (value) => (value === null ? null : Math.asinh(value / scale));
  const reach = shadeOf(largest);
  const tickvals = [-1, -0.5, 0, 0.5, 1].map((part) => part * reach);
  const ticktext = tickvals.map((shade) => number(scale * Math.sinh(shade), 2));
  return { shadeOf, reach, ticks: { tickvals, ticktext } };
}

function drawImage({ image, marks, rows, columns, axes, index }) {
  const { shadeOf, reach, ticks: marked } = colourAxis(image);
  const placed = ([start, , stride]) => [start + (stride - 1) / 2, stride];
  const [[y0, dy], [x0, dx]] = [rows, columns].map(placed);
  const grid = { type: "heatmap", x0, dx, y0, dy, hoverongaps: false };
  const traces = [
    {
      ...grid, z: image.map((line) => line.map(shadeOf)), customdata: image, zmin: -reach, zmax: reach,
      colorscale: diverging().map((colour, i, all) => [i / (all.length - 1), colour]),
      colorbar: { thickness: 8, outlinewidth: 0, xpad: 4, ...marked },
      hovertemplate: `[%{y:d}, %{x:d}] ${dx * dy > 1 ? `largest of ${dy}×${dx}: ` : ""}%{customdata:.5~g}<extra></extra>`,
    },
    {
      ...grid, zmin: 0, zmax: 1, showscale: false,
      z: marks.map((line) => line.map((mark) => (mark ? mark & NAN : null))),
      text: marks.map((line) => line.map(marksText)),
      colorscale: [[0, theme("infinity")], [1, theme("nan")]],
      hovertemplate: "[%{y:d}, %{x:d}] %{text}<extra></extra>",
    },
  ];
  const cornerAt = (place) => index.map((at, axis) => Math.floor(place[axes.indexOf(axis)] ?? at));
  const covered = (range) => [Math.max(Math.round(Math.min(...range)), 0), Math.round(Math.max(...range)) + 1];
  const onZoom = (across, down) => {
    const window = across ? [...covered(down), ...covered(across)] : "";
    change({ window, index: cornerAt(across ? [window[0], window[2]] : [0, 0]) });
  };
  const ticks = ([start, stop]) => ({ showgrid: false, tickformat: "d", ...(stop - start < 8 && { dtick: 1 }) });
  const layout = { xaxis: ticks(columns), yaxis: { ...ticks(rows), autorange: "reversed" } };
  const onClick = (point) => change({ index: cornerAt([point.y, point.x]) });
  return chart(find(".chart", root), traces, layout, { onZoom, onClick });
}

async function show(tensor) {
  const { slice, dtype, shape, lossy, step, previous, next, call } = tensor;
  find("small", root).textContent = `${dtype} [${shape.join(", ")}]${lossy ? ", compressed with loss" : ""}`;
  const controls = [shape, step, previous, next, call, slice?.axes, slice?.index, view.step, view.call];
  fill(find(".controls", root), controls, () => [...stepControls(tensor), ...sliceControls(tensor)]);
  find("table", root).replaceChildren(...(slice ? tableRows(slice) : []));
  find(".chart", root).hidden = !slice;
  if (slice) await drawImage(slice);
}

const update = panel(root, (question) => get("tensor", question), show);

export function updateTensor({ name, listing, scope: { mode, rank }, run: { label: run } }) {
  const { step, call, axes, index, window } = view;
  // A tensor may be huge, so it is read again only when its name has a new step.
  update(listing?.tensors && { run, name, mode, rank, step, call, axes, index, window }, listing?.last_step);
}

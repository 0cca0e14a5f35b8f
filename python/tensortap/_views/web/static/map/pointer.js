// On the heat map, hovering tells, a click chooses a name, and a drag zooms.
import { element, find } from "../dom.js";
import { marksText, number, printable, whole } from "../format.js";
import { rowToShow } from "./painting.js";
import { UNZOOMED, change, choose, zoomToSteps } from "../view.js";

const LEAST_DRAG = 10;
const tip = find("#tip");
const selection = find("#selection");

function cellAt(scene, x, y) {
  const { geometry } = scene;
  if (y < geometry.top || y > geometry.top + geometry.height) return null;
  const column = x < geometry.left ? -1 : geometry.columnAt(x);
  const row = column < 0 ? geometry.rowAt(y) : rowToShow(scene, geometry.lineAt(y), column);
  return { row, column, name: scene.overview.names[row] };
}

function describe({ overview, stat, alerts }, { row, column, name }) {
  const lines = [element("b", {}, printable(name))];
  if (column < 0) return lines;
  const cell = row * overview.steps.length + column;
  const [first, last] = [overview.steps[column], overview.steps[column] + overview.width - 1];
  const values = [...new Set([overview.low[cell], overview.high[cell]].map((each) => number(each, 4)))];
  const say = (text, className = "") => lines.push(element("div", { className }, text));
  say(first === last ? `step ${whole(first)}` : `steps ${whole(first)} to ${whole(last)}`);
  if (!Number.isNaN(overview.low[cell])) say(`${stat} ${values.join(" to ")}`);
  else if (!overview.marks[cell]) say("no record");
  if (overview.marks[cell]) say(`has ${marksText(overview.marks[cell])}`, "bad");
  for (const alert of alerts) {
    if (alert.name === name && first <= alert.step && alert.step <= last) say(printable(alert.message));
  }
  return lines;
}

function showTip(scene, event) {
  const cell = cellAt(scene, event.offsetX, event.offsetY);
  tip.hidden = !cell;
  if (!cell) return;
  tip.replaceChildren(...describe(scene, cell));
  tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8), 0)}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

/** A drag along one axis takes all of the other. */
function dragged({ geometry }, from, event) {
  const span = (a, b) => (Math.abs(a - b) < LEAST_DRAG ? null : [Math.min(a, b), Math.max(a, b)]);
  const [xs, ys] = [span(from.x, event.offsetX), span(from.y, event.offsetY)];
  const [left, right] = xs ?? [geometry.left, geometry.left + geometry.width];
  const [top, bottom] = ys ?? [geometry.top, geometry.top + geometry.height];
  const zoom = {
    ...(xs && right > geometry.left && zoomToSteps(geometry.stepAt(left), geometry.stepAt(right))),
    ...(ys && { rows: `${geometry.rowAt(top)},${geometry.rowAt(bottom) + 1}` }),
  };
  return (xs || ys) && { zoom, box: { left, top, width: right - left, height: bottom - top } };
}

export function followPointer(canvas, currentScene) {
  let from = null;
  const on = (type, handle) =>
    canvas.addEventListener(type, (event) => currentScene() && handle(currentScene(), event));
  on("pointerdown", (_, event) => {
    if (event.button !== 0) return;
    from = { x: event.offsetX, y: event.offsetY };
    canvas.setPointerCapture(event.pointerId);
  });
  on("pointermove", (scene, event) => {
    const drag = from && dragged(scene, from, event);
    selection.hidden = !drag;
    if (!drag) return showTip(scene, event);
    tip.hidden = true;
    for (const side in drag.box) selection.style[side] = `${drag.box[side]}px`;
  });
  on("pointerup", (scene, event) => {
    const drag = from && dragged(scene, from, event);
    const cell = from && cellAt(scene, from.x, from.y);
    from = null;
    selection.hidden = true;
    if (drag) change(drag.zoom);
    else if (cell) choose(cell.name, { step: scene.overview.steps[cell.column] ?? "" });
  });
  on("dblclick", () => change(UNZOOMED));
  canvas.addEventListener("pointerleave", () => (tip.hidden = true));
}

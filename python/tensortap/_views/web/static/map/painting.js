// Paints the heat map. A plotting library would drop the names that get no line of pixels.
import { element, theme } from "../dom.js";
import { NAN, printable, shortened, whole } from "../format.js";
import { LETTER_WIDTH } from "./geometry.js";
import { channels } from "./shading.js";

const LABEL_HEIGHT = 13;

/** Of the names that share a line, the one that most has to be seen. */
export function rowToShow({ overview, shading, geometry }, line, column) {
  const [first, end] = geometry.rowsOf(line);
  let [chosen, most] = [first, -1];
  for (let row = first; row < end; row++) {
    const cell = row * overview.steps.length + column;
    const marks = overview.marks[cell];
    const urgency = marks ? 2 + (marks & NAN) : Math.abs(shading.shades[cell] - shading.calm);
    if (urgency > most) [chosen, most] = [row, urgency];
  }
  return chosen;
}

function paintCells(context, scene) {
  const { overview, shading, geometry } = scene;
  const columns = overview.steps.length;
  const image = new ImageData(columns, geometry.lines);
  const [nan, infinity] = ["nan", "infinity"].map((name) => channels(theme(name)));
  for (let line = 0; line < geometry.lines; line++) {
    for (let column = 0; column < columns; column++) {
      const cell = rowToShow(scene, line, column) * columns + column;
      const marks = overview.marks[cell];
      const colour = marks ? (marks & NAN ? nan : infinity) : shading.colours[Math.round(shading.shades[cell] * 255)];
      if (!colour) continue;
      const at = 4 * (line * columns + column);
      image.data.set(colour, at);
      image.data[at + 3] = 255;
    }
  }
  const cells = element("canvas", { width: columns, height: geometry.lines });
  cells.getContext("2d").putImageData(image, 0, 0);
  context.imageSmoothingEnabled = false;
  overview.steps.forEach((step, column) => {
    const [left, right] = [step, geometry.ends[column]].map((at) => Math.floor(geometry.x(at)));
    const width = Math.max(right - left, 1);
    context.drawImage(cells, column, 0, 1, geometry.lines, left, geometry.top, width, geometry.height);
  });
}

function paintNames(context, { overview, geometry, chosen }) {
  const { firstRow, rows, rowHeight, left } = geometry;
  const chosenRow = overview.names.indexOf(chosen);
  const write = (row, colour) => {
    context.fillStyle = theme(colour);
    const text = shortened(printable(overview.names[row]), Math.floor((left - 10) / LETTER_WIDTH));
    context.fillText(text, left - 8, geometry.y(row + 0.5), left - 8);
  };
  context.font = `11px ${theme("mono")}`;
  context.textAlign = "right";
  context.textBaseline = "middle";
  const stride = rowHeight >= LABEL_HEIGHT ? 1 : Math.ceil((1.3 * LABEL_HEIGHT) / rowHeight);
  for (let row = firstRow; row < firstRow + rows; row += stride) {
    const covered = geometry.hasRow(chosenRow) && Math.abs(row - chosenRow) * rowHeight < LABEL_HEIGHT;
    if (!covered) write(row, "faint");
  }
  if (!geometry.hasRow(chosenRow)) return;
  write(chosenRow, "accent");
  context.fillRect(left - 6, Math.floor(geometry.y(chosenRow + 0.5)), 6, 1);
  if (rowHeight < 2) return; // a frame would hide its neighbours
  context.strokeStyle = theme("text");
  context.strokeRect(left - 0.5, Math.floor(geometry.y(chosenRow)) - 0.5, geometry.width, Math.ceil(rowHeight) + 1);
}

function paintSteps(context, { geometry }) {
  const rough = Math.max(((geometry.stop - geometry.start) * 80) / geometry.width, 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const bottom = geometry.top + geometry.height;
  context.font = `11px ${theme("sans")}`;
  context.textAlign = "center";
  context.textBaseline = "top";
  context.fillStyle = theme("faint");
  const first = Math.ceil(geometry.start / stride);
  for (let tick = 0; tick < 100 && (first + tick) * stride < geometry.stop; tick++) {
    const step = (first + tick) * stride;
    const x = geometry.x(step + 0.5);
    const half = context.measureText(whole(step)).width / 2;
    context.fillRect(Math.floor(x), bottom, 1, 4);
    context.fillText(whole(step), Math.min(x, geometry.left + geometry.width - half), bottom + 7);
  }
  context.textAlign = "right";
  context.fillText("step", geometry.left - 28, bottom + 7);
}

/** Each has a pointer above the map, and a ring on its name if that is shown. */
function paintAlerts(context, { overview, geometry, alerts }) {
  for (const { name, step } of alerts) {
    if (step < geometry.start || step >= geometry.stop) continue;
    const x = geometry.x(step + 0.5);
    context.fillStyle = theme("text");
    context.fill(new Path2D(`M${x - 4} 2h8l-4 7z`));
    const row = overview.names.indexOf(name);
    if (!geometry.hasRow(row)) continue;
    const ring = new Path2D();
    ring.arc(x, geometry.y(row + 0.5), 5, 0, 2 * Math.PI);
    for (const [colour, width] of [["black", 4], ["white", 2]]) {
      Object.assign(context, { strokeStyle: colour, lineWidth: width }).stroke(ring);
    }
  }
}

/** Without a scene, only clears. */
export function paint(canvas, scene) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  if (!scene) return;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  for (const part of [paintCells, paintNames, paintSteps, paintAlerts]) part(context, scene);
}

// Where the heat map's names and steps lie on its canvas, in CSS pixels.

const AXIS_HEIGHT = 22;
const ALERT_LANE = 12;
const TALLEST_ROW = 44;
export const LETTER_WIDTH = 6.7;

export class Geometry {
  /** `rows` is "first,end", or empty for all. */
  constructor({ names, steps, width }, rows, canvasWidth, canvasHeight) {
    const [first, end] = rows.split(",").map(Number);
    const zoomed = Number.isInteger(first + end) && 0 <= first && first < Math.min(end, names.length);
    this.firstRow = zoomed ? first : 0;
    this.rows = (zoomed ? Math.min(end, names.length) : names.length) - this.firstRow;

    const longest = names.reduce((most, name) => Math.max(most, name.length), 4);
    this.left = Math.round(Math.min(longest * LETTER_WIDTH + 12, canvasWidth * 0.32));
    this.top = ALERT_LANE;
    this.width = Math.max(canvasWidth - this.left, 1);
    this.height = Math.max(Math.min(canvasHeight - AXIS_HEIGHT - this.top, this.rows * TALLEST_ROW), 1);
    this.rowHeight = this.height / this.rows;

    // Steps that are recorded now and then fill the room up to the next, but a longer gap shows.
    const gaps = steps.slice(1).map((step, i) => step - steps[i]).sort((a, b) => a - b);
    const usual = gaps[(gaps.length - 1) >> 1] ?? width;
    this.steps = steps;
    this.ends = steps.map((step, i) => {
      const gap = steps[i + 1] - step;
      return step + (gap <= usual + (width > 1 ? width : 0) ? gap : usual);
    });
    this.start = steps[0];
    this.stop = this.ends.at(-1);
    this.bucketWidth = width;
  }

  x(step) { return this.left + ((step - this.start) / (this.stop - this.start)) * this.width; }
  y(row) { return this.top + (row - this.firstRow) * this.rowHeight; }
  hasRow(row) { return row >= this.firstRow && row < this.firstRow + this.rows; }

  stepAt(x) {
    const part = Math.min(Math.max((x - this.left) / this.width, 0), 1);
    return Math.min(Math.floor(this.start + part * (this.stop - this.start)), this.stop - 1);
  }

  rowAt(y) {
    const row = Math.floor((y - this.top) / this.rowHeight);
    return this.firstRow + Math.min(Math.max(row, 0), this.rows - 1);
  }

  /** -1 in a gap. */
  columnAt(x) {
    const step = this.stepAt(x);
    return this.steps.findIndex((first, i) => first <= step && step < this.ends[i]);
  }

  /** The lines of pixels: one for each name, or as many as fit. */
  get lines() { return Math.min(this.rows, Math.floor(this.height)); }

  /** The rows that share a line, from the first to before the second. */
  rowsOf(line) {
    return [line, line + 1].map((at) => this.firstRow + Math.floor((at * this.rows) / this.lines));
  }

  lineAt(y) {
    return Math.min(Math.max(Math.floor(((y - this.top) / this.height) * this.lines), 0), this.lines - 1);
  }
}

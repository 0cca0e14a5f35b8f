// Turns an overview's values into shades from 0 to 1, and shades into colours.
import { theme } from "../dom.js";
import { number } from "../format.js";

export const RISING = ["#1d1740", "#3b3a86", "#31688e", "#21918c", "#35b779", "#90d743", "#fde725"];
export const diverging = () => theme("diverging").split(" ");
const RELATIVE_REACH = 10;

export const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

function palette(stops) {
  return Array.from({ length: 256 }, (_, level) => {
    const place = (level / 255) * (stops.length - 1);
    const [from, to] = [Math.floor(place), Math.ceil(place)].map((stop) => channels(stops[stop]));
    return from.map((channel, i) => channel + (to[i] - channel) * (place % 1));
  });
}

/** The one of `low` and `high` that stands for each bucket. */
function extremes({ low, high }, stat) {
  if (stat === "min" || stat === "max") return stat === "min" ? low : high;
  return high.map((value, i) => (-low[i] > value ? low[i] : value));
}

function logarithmic(values) {
  const logs = values.map((value) => Math.log10(Math.abs(value)));
  let [least, most] = [Infinity, -Infinity];
  const sample = [];
  const stride = Math.ceil(logs.length / 20000);
  let seen = 0;
  for (const log of logs) {
    if (!Number.isFinite(log)) continue;
    [least, most] = [Math.min(least, log), Math.max(most, log)];
    if (seen++ % stride === 0) sample.push(log);
  }
  if (!seen) [least, most] = [0, 0];
  // What lies far beyond the rest gets the last colour, and leaves the others their range.
  sample.sort((a, b) => a - b);
  const [lowest, highest] = [least, most];
  least = Math.max(least, (sample[Math.floor(sample.length * 0.02)] ?? 0) - 1);
  most = Math.min(most, (sample[Math.floor(sample.length * 0.98)] ?? 0) + 2);
  most = Math.max(most, least + 0.3);
  const shades = logs.map((log) => (log - least) / (most - least));
  const ends = [
    `${lowest < least ? "≤ " : ""}${number(10 ** least, 2)}`,
    `${highest > most ? "≥ " : ""}${number(10 ** most, 2)}`,
  ];
  return { shades, stops: RISING, calm: 0, ends };
}

function linear(values) {
  const most = values.reduce((size, value) => (Math.abs(value) > size ? Math.abs(value) : size), 0) || 1;
  const signed = values.some((value) => value < 0);
  return {
    shades: values.map((value) => (signed ? 0.5 + value / most / 2 : value / most)),
    stops: signed ? diverging() : RISING,
    calm: signed ? 0.5 : 0,
    ends: [number(signed ? -most : 0, 2), number(most, 2)],
  };
}

/** A dip counts as much as a spike. A counter always grows, so it is drawn as calm. */
function relative(values, { low, high, steps, counters }) {
  const shades = new Float32Array(values.length);
  for (let begin = 0; begin < values.length; begin += steps.length) {
    const sizes = values.subarray(begin, begin + steps.length).map(Math.abs).filter((size) => size > 0).sort();
    const usual = sizes[(sizes.length - 1) >> 1];
    const calm = !usual || counters.includes(begin / steps.length);
    const change = (value) => (calm ? 0 * value : Math.log(Math.abs(value) / usual));
    for (let i = begin; i < begin + steps.length; i++) {
      const rise = change(values[i]);
      const dip = low[i] > 0 ? change(low[i]) : high[i] < 0 ? change(high[i]) : rise;
      shades[i] = 0.5 + (-dip > rise ? dip : rise) / Math.log(RELATIVE_REACH) / 2;
    }
  }
  return { shades, stops: diverging(), calm: 0.5, ends: [`÷${RELATIVE_REACH}`, `×${RELATIVE_REACH}`] };
}

/** A shade is NaN without a value. The further it is from `calm`, the more it has to be seen. */
export function shade(overview, stat, scale) {
  const scaled = scale === "relative" ? relative : scale === "linear" ? linear : logarithmic;
  const shading = scaled(extremes(overview, stat), overview);
  shading.shades = shading.shades.map((level) => Math.min(Math.max(level, 0), 1));
  return { ...shading, colours: palette(shading.stops) };
}

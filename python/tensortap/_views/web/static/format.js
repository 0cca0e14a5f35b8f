// Numbers and names, for people to read.

export const NAN = 1;
export const INFINITY = 2;

export const whole = (value) => value.toLocaleString("en-US");

export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function number(value, digits = 3) {
  const size = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  return size && (size < 1e-3 || size >= 1e5) ? rounded.toExponential() : String(rounded);
}

/** With escapes for the characters that are invisible, or that reorder the text around them. */
export const printable = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Cs}]/gu, (letter) => `\\u{${letter.codePointAt(0).toString(16)}}`);

export const marksText = (marks) =>
  [marks & NAN && "NaN", marks & INFINITY && "infinity"].filter(Boolean).join(" and ");

/** A name's first number. */
export const LAYER = /(?<=[./])\d+(?=[.:]|$)/;

/** Keeps what tells a name from its neighbours: its kind, its layer's number and its end. */
export function shortened(name, letters) {
  if (name.length <= letters) return name;
  const kind = name.slice(0, name.indexOf("/") + 1);
  const layer = LAYER.exec(name);
  let [head, tail] = [kind, name.slice(kind.length)];
  if (layer?.index >= kind.length) {
    [head, tail] = [kind + (layer.index > kind.length ? "…" : "") + layer[0], name.slice(layer.index + layer[0].length)];
    if (head.length + tail.length <= letters) return head + tail;
  }
  return `${head}…${tail.slice(Math.max(tail.length + head.length + 1 - letters, 0))}`;
}

/** Plain text matches anywhere in a name. */
export const asPattern = (text) => (/[*?[]/.test(text) ? text : text && `*${text}*`);

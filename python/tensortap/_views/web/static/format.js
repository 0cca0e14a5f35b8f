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

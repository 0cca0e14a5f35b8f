// Builds elements. Text goes in as text, never as markup.

export const find = (selector, root = document) => root.querySelector(selector);

export const theme = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const contents = new WeakMap();

/** Fills `parent` with `build()`, unless it shows `content` already: that would steal the focus. */
export function fill(parent, content, build) {
  const key = JSON.stringify(content);
  if (contents.get(parent) === key) return;
  contents.set(parent, key);
  parent.replaceChildren(...build());
}

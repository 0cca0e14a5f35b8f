// The fields that change the view, and that follow it when it changes in other ways.
import { fill, find } from "./dom.js";
import { printable } from "./format.js";
import { pin } from "./pins.js";
import { UNZOOMED, change, choose, view } from "./view.js";

const TYPING_PAUSE_MS = 250;
let typing = 0;
let knownNames = new Map();

find("#pattern").oninput = ({ target }) => {
  clearTimeout(typing);
  const apply = () => {
    typing = 0;
    change({ pattern: target.value.trim(), rows: "" }, { replace: view.pattern !== "" });
  };
  typing = setTimeout(apply, TYPING_PAUSE_MS);
};
for (const key of ["stat", "scale"]) find(`#${key}`).onchange = ({ target }) => change({ [key]: target.value });
for (const key of ["mode", "rank"]) find(`#${key}`).onchange = ({ target }) => change({ [key]: target.value, rows: "", explain: "" });
find("#name").onchange = ({ target }) => choose(knownNames.get(target.value) ?? target.value);
find("#unzoom").onclick = () => change(UNZOOMED);

function offer(select, choices, chosen) {
  fill(select, [choices, chosen], () =>
    choices.map(([value, label]) => new Option(label, value, false, value === chosen)),
  );
  select.hidden = choices.length < 2;
}

/** Leaves what the user is typing alone, until the view itself changes. */
function showText(input, text) {
  if (input.dataset.shown !== text && input.value.trim() !== text) input.value = text;
  input.dataset.shown = text;
}

export function updateControls({ run, modes, listings, scope, name }) {
  if (!typing) showText(find("#pattern"), view.pattern);
  showText(find("#name"), printable(name));
  find("#pin").onclick = () => pin(name);
  for (const key of ["stat", "scale"]) {
    if (find(`#${key}`).value !== view[key]) find(`#${key}`).value = view[key];
  }
  find("#unzoom").hidden = !(view.start || view.stop || view.rows);

  const withChosen = (all, chosen) => [...new Set([...all, chosen].filter(Boolean))];
  offer(find("#mode"), withChosen(modes, scope.mode).map((mode) => [mode, printable(mode)]), scope.mode);
  const ranks = (run.ranks ?? []).map(({ rank }) => `${rank}`);
  const choices = withChosen(ranks.length > 1 ? [...ranks, "all"] : ranks, view.rank);
  offer(find("#rank"), choices.map((rank) => [rank, rank === "all" ? "all ranks" : `rank ${rank}`]), view.rank);

  const names = listings.map((listing) => listing.name);
  fill(find("#names"), names, () => {
    knownNames = new Map(names.map((each) => [printable(each), each]));
    return [...knownNames.keys()].map((text) => new Option("", text));
  });
}

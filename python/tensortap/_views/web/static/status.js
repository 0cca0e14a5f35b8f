// The chosen run's figures, and what is wrong with it.
import { element, fill, find } from "./dom.js";
import { counted, number, printable, whole } from "./format.js";
import { lastStep } from "./runs.js";

const RATE_WINDOW_MS = 30000;
let stepsSeen = { label: "", samples: [] };

function stepRate(label, step, time) {
  if (stepsSeen.label !== label || step < stepsSeen.samples.at(-1)?.step) stepsSeen = { label, samples: [] };
  const { samples } = stepsSeen;
  if (samples.at(-1)?.time !== time) samples.push({ step, time });
  while (samples.length > 2 && time - samples[0].time > RATE_WINDOW_MS) samples.shift();
  return samples.length < 2 ? null : (1000 * (step - samples[0].step)) / (time - samples[0].time);
}

function figuresOf({ run, polledAt }) {
  if (run.error) return [];
  const step = lastStep(run);
  const lost = run.dropped + run.abandoned;
  const figures = [["step", step === null ? "–" : whole(step)]];
  if (run.state === "running") {
    const rate = step === null ? null : stepRate(run.label, step, polledAt);
    const fill = Math.max(0, ...run.ranks.map((rank) => rank.ring_fill));
    figures.push(["steps/s", rate === null ? "–" : number(rate)], ["ring", `${Math.round(100 * fill)}%`, fill > 0.75]);
  }
  return [...figures, ["stored", whole(run.stored)], ["lost", whole(lost), lost > 0]];
}

function troublesOf(run) {
  if (run.error) return [run.error];
  const ranks = run.ranks.filter((rank) => rank.cause || rank.problem);
  const isFirst = (rank) => rank.rank === run.first_crashed;
  ranks.sort((a, b) => isFirst(b) - isFirst(a));
  const several = ranks.filter((rank) => rank.cause).length > 1;
  const crashed = (rank) => (several && isFirst(rank) ? " crashed first" : " crashed");
  const losses = Object.entries(run.losses).map(([reason, count]) => `${counted(count, "record")} (${reason})`);
  return [
    ...ranks.slice(0, 3).map((rank) => `Rank ${rank.rank}${rank.cause ? crashed(rank) : ""}: ${rank.cause || rank.problem}`),
    ...(run.replica_mismatch ? [run.replica_mismatch] : []),
    ...(losses.length ? [`Lost ${losses.join(", ")}. \`tensortap status\` says what to do.`] : []),
  ];
}

export function showTroubles(troubles) {
  fill(find("#troubles"), troubles, () => troubles.map((text) => element("p", {}, printable(text))));
}

export function updateStatus(context) {
  const { run } = context;
  const figures = figuresOf(context);
  fill(find("#figures"), figures, () =>
    figures.map(([label, text, bad]) =>
      element("div", {}, element("dt", {}, label), element("dd", { className: bad ? "bad" : "" }, text)),
    ),
  );
  showTroubles(troublesOf(run));
  document.title = `${run.alerts?.length ? `(${run.alerts.length}) ` : ""}${printable(run.label)} · tensortap`;
}

// Watches the runs, and tells each part of the page what to show.
import { updateAlerts } from "./alerts.js";
import { get } from "./api.js";
import { updateControls } from "./controls.js";
import { updateCurves } from "./curves.js";
import { Feed } from "./feed.js";
import { updateHistograms } from "./histograms.js";
import { updateMap } from "./map.js";
import { showTroubles, updateStatus } from "./status.js";
import { updateTensor } from "./tensor.js";
import { onChange, view } from "./view.js";

const POLL_MS = 1000;
let runs = [];
let polledAt = 0;
let outages = 0;
let known = { listings: [] };

const names = new Feed(
  (question) => get("names", question),
  (listings, question) => {
    known = { listings, ...question };
    update();
  },
  (error) => showTroubles([error.message]),
);

/** Changes whenever there may be something new to read. */
const versionOf = (run) =>
  `${outages} ${run.error ?? [run.state, run.stored, run.ranks.map((rank) => rank.attempt)]}`;

function describe(listing) {
  return listing && {
    ...listing,
    isNumber: listing.numbers && !listing.stats && !listing.tensors,
    hasTensors: listing.tensors,
    onlyHistograms: !(listing.numbers || listing.stats || listing.tensors),
  };
}

function firstName(listings) {
  const numbers = listings.filter((listing) => listing.numbers);
  return (numbers.find(({ name }) => /(^|\/)loss$/.test(name)) ?? numbers[0] ?? listings[0])?.name ?? "";
}

function update() {
  if (!runs.length) return;
  const index = Math.max(runs.findIndex((_, i) => `${i}` === view.run), 0);
  const run = runs[index];
  const version = versionOf(run);
  const modes = [...new Set(known.listings.map((listing) => listing.mode))].sort();
  const mode = view.mode || (modes.includes("train") ? "train" : (modes[0] ?? "train"));
  const listings = known.listings.filter((listing) => listing.mode === mode);
  const name = view.name || firstName(listings);
  const rank = view.rank || `${run.ranks?.[0]?.rank}`;
  const context = {
    runs, run, index, polledAt, modes, listings, name, version,
    versionOfAll: `${runs.map(versionOf)}`,
    listing: describe(listings.find((listing) => listing.name === name)),
    scope: { mode, rank: view.rank, start: view.start, stop: view.stop },
    alerts: (run.alerts ?? []).filter((alert) => alert.mode === mode && ["all", `${alert.rank}`].includes(rank)),
  };
  for (const part of [updateStatus, updateAlerts, updateControls, updateMap]) part(context);
  names.ask({ run: index, rank: view.rank }, version);
  if (known.run !== index || known.rank !== view.rank) return;
  for (const part of [updateCurves, updateHistograms, updateTensor]) part(context);
}

async function poll() {
  try {
    // A hidden tab costs the trainer's machine nothing.
    if (runs.length && document.hidden) return;
    runs = await get("runs");
    polledAt = performance.now();
    update();
  } catch (error) {
    outages++;
    showTroubles([error.message]);
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

onChange(update);
poll();

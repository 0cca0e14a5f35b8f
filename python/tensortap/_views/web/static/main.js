// Watches the runs, and tells each part of the page what to show.
import { updateAlerts } from "./alerts.js";
import { get } from "./api.js";
import { updateControls } from "./controls.js";
import { Feed } from "./feed.js";
import { updateMap } from "./map/map.js";
import { updateCurves } from "./panels/curves.js";
import { updateGrids } from "./panels/grids.js";
import { updateHistograms } from "./panels/histograms.js";
import { updateLayers } from "./panels/layers.js";
import { updateReports } from "./panels/reports.js";
import { updateTensor } from "./panels/tensor.js";
import { updatePins } from "./pins.js";
import { updateRuns } from "./runs.js";
import { showTroubles, updateStatus } from "./status.js";
import { listed, onChange, view } from "./view.js";

const POLL_MS = 1000;
const MOST_OVERLAID = 16;
let runs = [];
let polledAt = 0;
let outages = 0;
let known = { listings: [], headlines: {} };

const names = new Feed(
  (question) => get("names", question),
  (answer, question) => {
    known = { ...answer, ...question };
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
    isVector: listing.tensors && listing.logged,
    hasCurves: listing.numbers || listing.stats || listing.tensors,
  };
}

/** The first alert's name is nearest to a cause. */
function firstName(listings, alerts, headlines) {
  const tensor = listings.find(({ name, stats }) => stats && name.startsWith("act/"));
  return alerts[0]?.name ?? tensor?.name ?? headlines.loss ?? listings[0]?.name ?? "";
}

function update() {
  if (!runs.length) return showTroubles(["There is no run in that folder yet. It appears here when it begins."]);
  const run = runs.find(({ label }) => label === view.run) ?? runs[0];
  const version = versionOf(run);
  const modes = [...new Set(known.listings.map((listing) => listing.mode))].sort();
  const mode = view.mode || (modes.includes("train") ? "train" : (modes[0] ?? "train"));
  const listings = known.listings.filter((listing) => listing.mode === mode);
  const headlines = known.headlines[mode] ?? {};
  const rank = view.rank || `${run.ranks?.[0]?.rank}`;
  const alerts = (run.alerts ?? []).filter((alert) => alert.mode === mode && ["all", `${alert.rank}`].includes(rank));
  const name = view.name || firstName(listings, alerts, headlines);
  const others = runs.filter((each) => each !== run && !each.error && !listed("hidden").includes(each.label));
  const shown = [...others.slice(1 - MOST_OVERLAID), run]; // the chosen run is drawn last, on top
  const context = {
    runs, run, polledAt, modes, listings, headlines, name, version, alerts,
    shown: shown.map(({ label }) => label),
    versionOfAll: `${shown.map(versionOf)}`,
    listing: describe(listings.find((listing) => listing.name === name)),
    scope: { mode, rank: view.rank, start: view.start, stop: view.stop },
  };
  for (const part of [updateRuns, updateStatus, updateAlerts, updateControls, updateMap]) part(context);
  names.ask({ run: run.label, rank: view.rank }, version);
  if (known.run !== run.label || known.rank !== view.rank) return;
  const parts = [updatePins, updateReports, updateCurves, updateGrids, updateLayers, updateHistograms, updateTensor];
  for (const part of parts) part(context);
}

async function poll() {
  try {
    // A hidden tab costs the trainer's machine nothing.
    if (runs.length && document.hidden) return;
    runs = await get("runs", { run: view.run });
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
// The charts have the colours of the scheme in which they were drawn.
matchMedia("(prefers-color-scheme: light)").onchange = () => location.reload();
poll();

// The heat map: names in execution order, by steps.
import { getOverview } from "../api.js";
import { element, find } from "../dom.js";
import { Feed } from "../feed.js";
import { asPattern, counted } from "../format.js";
import { Geometry } from "./geometry.js";
import { paint } from "./painting.js";
import { followPointer } from "./pointer.js";
import { shade } from "./shading.js";
import { view } from "../view.js";

const map = find("#map");
const canvas = find("canvas", map);
let answer = null;
let context = null;
let scene = null;
let asked = "";

function whyEmpty({ overview, question }) {
  if (context.run.stored === 0) {
    return context.run.state === "running"
      ? "Waiting for the first records. They appear here as soon as they are stored."
      : "This run has no records.";
  }
  if (overview.names.length) return "Nothing was recorded in these steps.";
  const what = question.stat ? "stored statistics" : "logged numbers";
  if (view.pattern) return `No name with ${what} matches the filter.`;
  if (!question.stat) return "This run has no logged numbers. Recorder.log records them.";
  return "The map needs statistics, which a StatsListener records. "
    + "This run has none, so type a name in the other panel, or choose “logged numbers” above.";
}

function describe({ overview, shading, geometry }) {
  const names = counted(overview.name_count, "name");
  const parts = [
    geometry.rows < overview.names.length ? `${geometry.rows * overview.names_per_line} of ${names}` : names,
    overview.names_per_line > 1 && `each row: the extreme of ${counted(overview.names_per_line, "name")}`,
    overview.width > 1 && `each column: the extreme of ${counted(overview.width, "step")}`,
    "drag to zoom",
  ];
  find("#extent").replaceChildren(parts.filter(Boolean).join(" · "));
  const bar = element("i");
  bar.style.background = `linear-gradient(to right, ${shading.stops})`;
  find("#key").replaceChildren(shading.ends[0], bar, shading.ends[1]);
}

function draw() {
  if (!answer) return;
  const { overview, question } = answer;
  scene = null;
  find(".message", map).textContent = answer.error ?? (overview.steps.length ? "" : whyEmpty(answer));
  for (const part of ["#extent", "#key"]) find(part).replaceChildren();
  if (overview?.steps.length) {
    if (answer.scale !== view.scale) answer.shading = shade(overview, question.stat, view.scale);
    answer.scale = view.scale;
    scene = {
      overview,
      shading: answer.shading,
      stat: question.stat || "value",
      geometry: new Geometry(overview, view.rows, canvas.clientWidth, canvas.clientHeight),
      chosen: context.name,
      alerts: context.alerts,
    };
    describe(scene);
  }
  if (overview?.faults) {
    const warning = " Damaged records are left out: `tensortap verify` lists them.";
    find("#extent").append(element("span", { className: "bad" }, warning));
  }
  paint(canvas, scene);
  if (scene && !performance.getEntriesByName("first map").length) performance.mark("first map");
}

function receive(received) {
  answer = received;
  draw();
  map.ariaBusy = "false";
}

const feed = new Feed(
  getOverview,
  (overview, question) => receive({ overview, question }),
  (error) => receive({ error: error.message }),
);

let drawnFor = "";

export function updateMap(next) {
  context = next;
  const question = {
    ...context.scope,
    run: context.run.label,
    pattern: asPattern(view.pattern),
    stat: view.stat === "value" ? "" : view.stat,
    // A few for each line of pixels, so that zooming in on names has something to show.
    lines: 2 ** Math.ceil(Math.log2(2 * innerHeight)),
    // Each gets a pixel, even beside the widest names.
    buckets: Math.min(2 ** Math.floor(Math.log2(canvas.clientWidth * 0.68)), 512),
  };
  if (JSON.stringify(question) !== asked) map.ariaBusy = "true";
  asked = JSON.stringify(question);
  feed.ask(question, context.version);
  const looks = JSON.stringify([view.scale, view.rows, context.name, context.alerts]);
  if (looks !== drawnFor) draw();
  drawnFor = looks;
}

followPointer(canvas, () => scene);
new ResizeObserver(draw).observe(map);

// The chosen run's alerts, oldest first, since the first is nearest to the cause.
import { element, fill, find } from "./dom.js";
import { counted, printable, whole } from "./format.js";
import { choose } from "./view.js";

const root = find("#alerts");

export function updateAlerts({ run }) {
  const alerts = run.alerts ?? [];
  const ranks = run.ranks?.length;
  const item = ({ type, name, step, mode, rank, message, names }) => {
    const notes = [ranks > 1 && `rank ${rank}`, names > 1 && `and ${counted(names - 1, "more name")}`];
    const text = element("span", {}, printable(message), element("small", {}, notes.filter(Boolean).join(", ")));
    const when = element("b", { className: type === "nonfinite" ? "bad" : "" }, `step ${whole(step)}`);
    const onclick = () => choose(name, { step, mode, explain: step, ...(ranks > 1 && { rank }) });
    return element("li", {}, element("button", { onclick, title: "Explain this step" }, when, text));
  };
  root.hidden = !alerts.length;
  const total = counted(run.alert_count ?? 0, "alert");
  find("h2", root).textContent = alerts.length < run.alert_count ? `${total}: the first and the latest` : total;
  fill(find("ol", root), alerts, () => alerts.map(item));
}

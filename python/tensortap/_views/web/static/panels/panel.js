// One part of a name's details: it shows an answer, or else why there is none.
import { find } from "../dom.js";
import { Feed } from "../feed.js";
import { printable } from "../format.js";

/** Returns the function that updates it. Without a question, that hides it. */
export function panel(root, load, show) {
  const say = (message) => {
    find(".message", root).textContent = printable(message);
    find(".body", root).hidden = message !== "";
  };
  const feed = new Feed(
    load,
    async (answer, question) => {
      say("");
      await show(answer, question);
      root.dataset.name = question.name ?? "";
    },
    (error) => say(error.message),
  );
  return (question, version) => {
    root.hidden = !question;
    if (question) feed.ask(question, version);
  };
}

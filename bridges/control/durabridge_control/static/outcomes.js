// What became of an approval, in words.

import { ApiError, listQuestionsOf } from "./api.js";
import { user } from "./credentials.js";
import { el, panel } from "./dom.js";
import { moment } from "./time.js";

const WORDS = { approved: "Approved", denied: "Denied", expired: "Expired", withdrawn: "Withdrawn" };

export const NOT_OPEN = "No longer open";

export function outcomeText({ state, by }) {
  const word = WORDS[state] ?? NOT_OPEN;
  return by ? `${word} by ${by === user().actorId ? "you" : by}` : word;
}

// For a task's page: the approvals that were the user's to decide, and are over. Nothing in it takes the focus.
export function decisionsPanel(taskId, signal) {
  const list = el("ol", { class: "decisions" });
  const element = panel("Approvals", list);
  let seen = null;
  let reads = 0;
  element.hidden = true;

  // It reads them only when the questions that are open have changed.
  async function update(open) {
    const ids = JSON.stringify(open.map((it) => it.id));
    if (ids === seen) return;
    seen = ids;
    const read = ++reads;
    try {
      const over = (await listQuestionsOf(taskId, signal)).filter((it) => it.outcome);
      if (read < reads) return;
      list.replaceChildren(...over.map(decision));
      element.hidden = !over.length;
    } catch (error) {
      if (!(error instanceof ApiError || signal.aborted)) throw error;
      seen = null;
    }
  }

  return { element, update };
}

function decision({ prompt, outcome }) {
  const said = el("b", { "data-outcome": outcome.state }, outcomeText(outcome));
  const reason = outcome.reason && el("p", { class: "muted" }, outcome.reason);
  return el("li", {}, el("p", {}, prompt), el("div", {}, said, outcome.at && moment(outcome.at)), reason);
}

// A task's address, for someone who is only its approver: their approvals, open or not, and nothing else of it.

import { listQuestionsOf } from "./api.js";
import { Board } from "./board.js";
import { el, emptyState } from "./dom.js";
import { poll } from "./pace.js";

export const cannotShow = (error) => emptyState("This task cannot be shown", error.message);

export function approvalsOnly(taskId, signal, inbox) {
  const board = new Board({ onAnswered: () => inbox.refresh() });
  const missing = emptyState("Task not found", "It does not exist, or it is not yours and has no question for you.");
  const element = el("div", {}, board.element, missing);
  missing.hidden = true;

  async function refresh() {
    board.show(await listQuestionsOf(taskId, signal));
    missing.hidden = !board.isEmpty;
  }

  poll(signal, refresh, (error) => element.replaceChildren(cannotShow(error)));
  return element;
}

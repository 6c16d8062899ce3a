// Every question and approval that waits for the user.

import { getSummary } from "./api.js";
import { Board } from "./board.js";
import { button, el, emptyState, heading, problem, setText } from "./dom.js";
import { taskLink } from "./links.js";

export function inboxPage(place, signal, inbox) {
  const board = new Board({ onAnswered: () => inbox.refresh(), aside: taskLinker(signal) });
  const empty = emptyState("Nothing waits for you", "Questions and approvals appear here as tasks ask them.");
  const more = button("Show more", () => inbox.showMore());
  const clear = button("Clear closed", clearClosed, "quiet");
  const title = heading("Inbox");
  const refusal = problem();
  empty.hidden = more.hidden = clear.disabled = true;

  function clearClosed() {
    board.clearClosed();
    title.focus();
    update();
  }

  function update() {
    setText(refusal, inbox.refusal);
    if (!inbox.questions) return;
    board.show(inbox.questions, { isComplete: !inbox.hasMore });
    empty.hidden = !board.isEmpty;
    more.hidden = !inbox.hasMore;
    clear.disabled = !board.hasClosed;
  }

  inbox.watch(signal, update);
  inbox.refresh();
  const head = el("div", { class: "head" }, title, clear);
  return el("div", { class: "narrow" }, head, board.element, empty, el("div", { class: "pages" }, more), refusal);
}

// An approval may be of someone else's task, which the user cannot open. Only the server can say.
function taskLinker(signal) {
  const known = new Map();
  let queue = Promise.resolve(); // one at a time, to leave connections free for answers

  function isOwn(taskId) {
    if (!known.has(taskId)) {
      queue = queue.then(() => getSummary(taskId, signal)).then(() => true, () => false);
      known.set(taskId, queue);
    }
    return known.get(taskId);
  }

  return ({ taskId, approval }) => {
    const link = el("a", { href: taskLink(taskId), hidden: Boolean(approval) }, "Open task");
    if (approval) isOwn(taskId).then((own) => (link.hidden = !own));
    return link;
  };
}

// Every question and approval that waits for the user.

import { getAbout } from "./api.js";
import { Board } from "./board.js";
import { user } from "./credentials.js";
import { button, el, emptyState, heading, problem, setText } from "./dom.js";
import { draftAt } from "./drafts.js";
import { parse } from "./json.js";
import { currentPlace, taskLink } from "./links.js";

const MOST_KEPT = 200;

export function inboxPage(place, signal, inbox) {
  const board = new Board({ onAnswered: () => inbox.refresh(), onChange: showState, aside: (it) => linkTo(it, signal) });
  const empty = emptyState("Nothing waits for you", "Questions and approvals appear here as tasks ask them.");
  const more = button("Show more", () => inbox.showMore());
  const clear = button("Clear closed", clearClosed, "quiet");
  const title = heading("Inbox");
  const refusal = problem();
  // The server lists only what is open. So the approvals on the page are kept, for a reload or a new sign-in.
  const kept = draftAt("inbox");
  let keptText = kept.read() ?? "[]"; // as text, which keeps the digits of their numbers

  function clearClosed() {
    if (!board.hasClosed) return;
    board.clearClosed();
    title.focus();
    update();
  }

  function update() {
    setText(refusal, inbox.refusal);
    if (inbox.questions) board.show(inbox.questions, { isComplete: !inbox.hasMore });
    showState();
  }

  function showState() {
    empty.hidden = !(inbox.questions && board.isEmpty);
    more.hidden = !inbox.hasMore;
    clear.ariaDisabled = board.hasClosed ? null : "true"; // `disabled` would change the order of tab stops
    const text = JSON.stringify(board.approvals.slice(-MOST_KEPT));
    if (text !== keptText && !signal.aborted) kept.write((keptText = text));
  }

  board.add(parse(keptText));
  showState();
  empty.hidden = more.hidden = true;
  signal.addEventListener("abort", () => currentPlace().page === "inbox" || kept.clear());
  inbox.watch(signal, update);
  inbox.refresh();
  const head = el("div", { class: "head" }, title, clear);
  return el("div", { class: "narrow" }, head, board.element, empty, el("div", { class: "pages" }, more), refusal);
}

// Every card has one, so that the same keys lead through each. Two tasks may ask the same, so it names the task to its
// owner. Where that cannot be read, the plain word stays.
function linkTo({ taskId, requester }, signal) {
  const link = el("a", { href: taskLink(taskId) }, "Details");
  const showName = ({ title, messageStart, name }) => setText(link, `Task: ${title || messageStart || name}`);
  if (requester === user().actorId) getAbout(taskId, signal).then(showName, () => {});
  return link;
}

// One task, live. Someone who is only its approver gets only their questions.

import { ApiError } from "./api.js";
import { Board } from "./board.js";
import { cancelControl } from "./cancel.js";
import { Content } from "./content.js";
import { el, emptyState, heading, panel, setText } from "./dom.js";
import { follow } from "./follow.js";
import { readQuestions } from "./inbox.js";
import { listLink } from "./links.js";
import { poll } from "./pace.js";
import { badge, hasEnded, showState } from "./states.js";
import { moment } from "./time.js";
import { Timeline } from "./timeline.js";

export function taskPage({ taskId }, signal, inbox) {
  const title = heading("Task");
  const state = badge();
  const cancel = cancelControl(taskId);
  const status = el("p", { class: "card status-text", hidden: true });
  const idle = el("p", { class: "card idle" });
  const facts = el("dl", { class: "facts" });
  const board = new Board({ onAnswered: () => inbox.refresh() });
  const content = new Content(taskId);
  const timeline = new Timeline();
  // The questions come first, so that nothing that grows can move them.
  const body = el(
    "div",
    { class: "columns", hidden: true },
    el("div", { class: "stack" }, board.element, status, ...content.elements, idle),
    el("div", { class: "stack" }, timeline.element, panel("Details", facts)),
  );
  const page = el("div", {}, el("div", { class: "head" }, title, state, cancel.element), body);
  state.role = "status";
  cancel.setEnded(true);

  function showStatus(now) {
    showState(state, now.state);
    cancel.setEnded(hasEnded(now.state));
    setText(status, now.statusText);
    setText(idle, hasEnded(now.state) ? "This task has no output." : "No output yet.");
    status.hidden = !now.statusText;
    status.dataset.state = now.state;
    board.show(now.questions);
  }

  function onView(view, isCut) {
    setText(title, view.name);
    facts.replaceChildren(...factsOf(view));
    showStatus(view);
    content.reset(view);
    timeline.reset(isCut);
    body.hidden = false;
  }

  function onEvent(event, isNew) {
    timeline.add(event);
    if (!isNew) return;
    if (event.type === "status") showStatus(event.data);
    if (event.type === "artifact") content.addChunk(event.data);
    if (event.type === "message") content.addMessage(event.data);
  }

  follow(taskId, signal, onView, onEvent).catch((error) => {
    if (!(error instanceof ApiError)) throw error;
    const rest = error.status === 404 ? questionsOnly(taskId, signal, inbox) : cannotShow(error);
    setText(title, "Task");
    page.replaceChildren(title, rest);
    page.className = "narrow";
    title.focus({ preventScroll: true });
  });
  return page;
}

function factsOf({ taskId, conversationId, createdAt }) {
  const conversation = el("a", { href: listLink({ conversationId }) }, el("code", {}, conversationId));
  const facts = { Id: el("code", {}, taskId), Conversation: conversation, Started: moment(createdAt) };
  return Object.entries(facts).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]);
}

const cannotShow = (error) => emptyState("This task cannot be shown", error.message);

function questionsOnly(taskId, signal, inbox) {
  const board = new Board({ onAnswered: () => inbox.refresh() });
  const missing = emptyState("Task not found", "It does not exist, or it is not yours and has no question for you.");
  const element = el("div", {}, board.element, missing);
  const isOfTask = (question) => question.taskId === taskId;
  missing.hidden = true;

  async function refresh() {
    const { questions } = await readQuestions(signal, (found) => found.some(isOfTask));
    board.show(questions.filter(isOfTask));
    missing.hidden = !board.isEmpty;
  }

  poll(signal, refresh, (error) => element.replaceChildren(cannotShow(error)));
  return element;
}

// One task, live. Someone who is only its approver gets only their questions.

import { ApiError, getAbout } from "./api.js";
import { approvalsOnly, cannotShow } from "./approver-page.js";
import { Board } from "./board.js";
import { cancelControl } from "./cancel.js";
import { chatButton } from "./chat-page.js";
import { Content } from "./content.js";
import { definitions, el, heading, panel, setText } from "./dom.js";
import { Children, usagePanel } from "./family.js";
import { follow } from "./follow.js";
import { listLink, taskLink } from "./links.js";
import { decisionsPanel } from "./outcomes.js";
import { pause, poll } from "./pace.js";
import { badge, hasEnded, showState } from "./states.js";
import { StatusNote } from "./status-note.js";
import { moment } from "./time.js";
import { Timeline } from "./timeline.js";

const SLOW_MS = 500;

export function taskPage({ taskId }, signal, inbox) {
  const title = heading("Task");
  const state = badge();
  const cancel = cancelControl(taskId, () => showCancel(true));
  const status = new StatusNote(taskId, "card status-text");
  const idle = el("p", { class: "card idle" });
  const facts = el("dl", { class: "facts" });
  const board = new Board({ onAnswered: () => inbox.refresh() });
  const decisions = decisionsPanel(taskId, signal);
  const content = new Content(taskId);
  const timeline = new Timeline();
  const children = new Children(taskId, signal);
  const usage = usagePanel(taskId, signal);
  // The questions come first, so that nothing that grows can move them.
  const body = el(
    "div",
    { class: "columns", hidden: true },
    el("div", { class: "stack" }, board.element, status.element, ...content.elements, children.element, idle),
    el("div", { class: "stack" }, panel("Details", facts), decisions.element, usage.element, timeline.element),
  );
  const page = el("div", {}, el("div", { class: "task-head" }, title, el("div", {}, state, cancel.element)), body);
  const over = new AbortController();
  let latest = null;
  let cancelRequested = false;
  state.role = "status";
  cancel.setOffered(false);

  // A cancel is never taken back, so a reply that was already on its way cannot undo it.
  function showCancel(isRequested) {
    cancelRequested ||= isRequested;
    showState(state, latest.state, cancelRequested);
    cancel.setOffered(!(cancelRequested || hasEnded(latest.state)));
  }

  function showStatus(now) {
    latest = now;
    showCancel(now.cancelRequested);
    status.show(now);
    setText(idle, hasEnded(now.state) ? "This task has no output." : "No output yet.");
    board.show(now.questions);
    decisions.update(now.questions);
  }

  function onView(view, isCut) {
    const isFirst = !latest;
    setText(title, view.title || view.name);
    facts.replaceChildren(...factsOf(view));
    showStatus(view);
    content.reset(view);
    timeline.reset(isCut);
    body.hidden = false;
    if (isFirst) facts.after(chatButton(view, signal));
    if (isFirst) poll(AbortSignal.any([signal, over.signal]), refreshTheRest, () => over.abort());
  }

  // No event reports these. With thousands of children they take a while, and are then read less often.
  async function refreshTheRest() {
    const began = performance.now();
    const before = latest;
    const about = await getAbout(taskId, signal);
    showCancel(about.cancelRequested);
    if (latest === before) status.show({ ...latest, wakesAt: about.wakesAt });
    await Promise.all([children.refresh(), usage.refresh()]);
    const tookMs = performance.now() - began;
    if (hasEnded(about.state)) over.abort();
    else if (tookMs > SLOW_MS) await pause(signal, 5 * tookMs);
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
    const rest = error.status === 404 ? approvalsOnly(taskId, signal, inbox) : cannotShow(error);
    setText(title, "Task");
    page.replaceChildren(title, rest);
    page.className = "narrow";
    title.focus({ preventScroll: true });
  });
  return page;
}

function factsOf({ taskId, name, parentId, conversationId, createdAt }) {
  const conversation = el("a", { href: listLink({ conversationId }) }, el("code", {}, conversationId));
  const facts = {
    Name: name,
    Id: el("code", {}, taskId),
    ...(parentId && { Parent: el("a", { href: taskLink(parentId) }, el("code", {}, parentId)) }),
    Conversation: conversation,
    Started: moment(createdAt),
  };
  return definitions(Object.entries(facts));
}

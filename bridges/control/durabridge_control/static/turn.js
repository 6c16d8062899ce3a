// One turn of a chat, which is one task: the user's message, and all that came of it.

import { ApiError, cancel, listQuestionsOf } from "./api.js";
import { Board } from "./board.js";
import { REPLY } from "./content.js";
import { button, el, problem, setText } from "./dom.js";
import { follow } from "./follow.js";
import { taskLink } from "./links.js";
import { outcomeText } from "./outcomes.js";
import { appendParts } from "./parts.js";
import { badge, hasEnded, showState } from "./states.js";
import { StatusNote } from "./status-note.js";

const holder = (kind = "") => el("div", { class: `parts ${kind}` });

// A question's prompt is also a message of its task, with this id.
const messageIdOf = ({ taskId, id }) => `${taskId}-${id}`;

export class Turn {
  #taskId;
  #board;
  // What comes after a question goes below its card, which therefore stays where it is.
  #above = { messages: holder(), reply: holder() };
  #below = { messages: holder(), reply: holder() };
  #messages = new Map();
  #asked = new Set(); // the ids of the messages that only repeat a card's prompt
  #extras = holder();
  #artifacts = new Map();
  #state = badge();
  #status;
  #latest;
  #cancelRequested = false;
  #stop = button("Stop", () => this.#cancel());
  #details;
  #refusal = problem();

  constructor(view, signal, inbox) {
    this.createdAt = new Date(view.createdAt);
    this.#taskId = view.taskId;
    this.#board = new Board({ onAnswered: () => inbox.refresh() });
    this.#status = new StatusNote(view.taskId, "progress");
    this.#details = el("a", { href: taskLink(view.taskId) }, "Details");
    const footer = el("footer", {}, this.#state, this.#status.element, this.#stop, this.#details);
    const talk = [...Object.values(this.#above), this.#board.element, ...Object.values(this.#below)];
    this.element = el("article", { class: "turn" }, ...talk, this.#extras, footer, this.#refusal);
    this.#reset(view);
    if (!this.hasEnded) this.#follow(signal);
  }

  async #follow(signal) {
    try {
      await follow(this.#taskId, signal, (view) => this.#reset(view), (event, isNew) => isNew && this.#take(event));
    } catch (error) {
      this.#refused(error);
      this.hasEnded = true; // as far as this page will ever know
    }
  }

  #reset(view) {
    for (const it of [...Object.values(this.#above), ...Object.values(this.#below), this.#extras]) it.replaceChildren();
    this.#artifacts.clear();
    view.messages.forEach((message) => this.#addMessage(message, this.#above));
    view.artifacts.forEach((artifact) => this.#addChunk(artifact, this.#above));
    this.#showStatus(view);
    const hasOldPrompts = view.messages.some(({ id, role }) => role === "agent" && !this.#asked.has(id));
    if (hasOldPrompts) this.#showOutcomes(new Map(this.#messages)).catch((error) => this.#refused(error));
  }

  // An approval that was decided before the page opened has no card, so its prompt says what became of it.
  async #showOutcomes(messages) {
    for (const question of await listQuestionsOf(this.#taskId)) {
      const outcome = question.outcome && el("span", { class: "hint" }, outcomeText(question.outcome));
      if (outcome) messages.get(messageIdOf(question))?.append(outcome);
    }
  }

  #take({ type, data }) {
    const side = this.#board.isEmpty ? this.#above : this.#below;
    if (type === "status") this.#showStatus(data);
    if (type === "artifact") this.#addChunk(data, side);
    if (type === "message") this.#addMessage(data, side);
  }

  #addMessage({ id, role, parts }, side) {
    const sender = el("span", { class: "unseen" }, role === "user" ? "You said:" : "The task said:");
    const message = appendParts(holder(role), parts);
    message.prepend(sender);
    message.hidden = this.#asked.has(id);
    this.#messages.set(id, message);
    side.messages.append(message);
  }

  // A chunk that does not append replaces the artifact, as an agent's final output does its streamed text.
  #addChunk({ name, parts, append }, side) {
    if (name !== REPLY && !this.#artifacts.has(name)) {
      this.#artifacts.set(name, holder());
      const title = parts[0]?.filename !== name && el("p", { class: "hint" }, name);
      this.#extras.append(el("div", { class: "card artifact" }, title, this.#artifacts.get(name)));
    }
    const holders = name === REPLY ? [side.reply, this.#above.reply, this.#below.reply] : [this.#artifacts.get(name)];
    if (!append) for (const it of holders) it.replaceChildren();
    appendParts(holders[0], parts, { taskId: this.#taskId, artifact: name });
  }

  #showStatus(now) {
    const { state, statusText, questions } = now;
    this.#latest = now;
    this.#cancelRequested ||= now.cancelRequested;
    this.hasEnded = hasEnded(state);
    this.isAsking = questions.length > 0;
    this.element.dataset.turn = state;
    this.element.ariaBusy = state === "running" ? "true" : null; // or a screen reader would read out every chunk
    showState(this.#state, state, this.#cancelRequested);
    this.#status.show({ ...now, statusText: this.isAsking ? "" : statusText }); // which would be the prompt again
    const canStop = !(this.hasEnded || this.#cancelRequested);
    if (!canStop && document.activeElement === this.#stop) this.#details.focus({ preventScroll: true });
    this.#stop.hidden = !canStop;
    for (const question of questions) this.#asked.add(messageIdOf(question));
    for (const id of this.#asked) this.#messages.get(id)?.toggleAttribute("hidden", true);
    this.#board.show(questions);
  }

  async #cancel() {
    setText(this.#refusal, "");
    try {
      await cancel(this.#taskId);
      this.#showStatus({ ...this.#latest, cancelRequested: true });
    } catch (error) {
      if (error.status !== 409) this.#refused(error); // it ended first
    }
  }

  #refused(error) {
    if (!(error instanceof ApiError)) throw error;
    setText(this.#refusal, error.message);
  }
}

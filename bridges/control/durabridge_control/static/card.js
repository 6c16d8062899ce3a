// One question or approval, with its form and what became of it.

import { answer, ApiError } from "./api.js";
import { button, el, newId, problem, setText } from "./dom.js";
import { schemaForm } from "./form.js";
import { asText } from "./json.js";
import { expiry } from "./time.js";

// A card that turns up by itself may do so under a click that is already on its way.
const SETTLE_MS = 500;

// A question that is asked again, because the task refused its answer, has a new id and belongs in the same card.
export const cardKey = ({ taskId, id, refused }) => JSON.stringify([taskId, refused?.questionId ?? id]);

export class Card {
  #question;
  #ids = new Set();
  #form;
  #onAnswered;
  #controls = el("fieldset", { class: "controls" });
  #outcome = el("p", { class: "outcome", role: "status", tabindex: -1 });
  #refusal = problem();
  #isListed = true;
  #isSending = false;
  #isSettled;
  #answered = "";

  constructor(question, { onAnswered, aside, isSudden }) {
    const { approval, expiresAt, prompt, refused } = question;
    const title = el("h2", { id: newId(), class: "prompt" }, refused?.prompt ?? prompt);
    const kind = el("span", { class: "kind" }, approval ? "Approval" : "Question");
    const tool = approval && el("code", {}, approval.tool);
    const head = el("header", {}, kind, tool, expiresAt && expiry(expiresAt), aside?.(question));
    this.#question = question;
    this.#ids.add(question.id);
    this.#onAnswered = onAnswered;
    this.#isSettled = !isSudden;
    this.element = el(
      "form",
      { class: "card question", "aria-labelledby": title.id, novalidate: true, onsubmit: (it) => it.preventDefault() },
      head,
      title,
      approval && details(approval.details),
      this.#controls,
      this.#refusal,
    );
    const [fields, ...buttons] = approval ? this.#decision() : this.#answer();
    this.#controls.append(fields, el("div", { class: "actions" }, ...buttons, this.#outcome));
    this.#update();
    if (isSudden) setTimeout(() => this.#settle(), SETTLE_MS);
  }

  get isOpen() {
    return this.#isListed && !this.#answered;
  }

  get isAnswered() {
    return Boolean(this.#answered);
  }

  setListed(isListed) {
    this.#isListed = isListed;
    this.#update();
  }

  get id() {
    return this.#question.id;
  }

  // Opens the card again if this is a new asking of its question. It takes the focus only from itself.
  renew(question) {
    if (this.#ids.has(question.id) || this.#isSending) return;
    const isQuiet = !this.element.contains(document.activeElement);
    this.#ids.add(question.id);
    this.#question = question;
    this.#answered = "";
    this.element.querySelector("header time")?.replaceWith(expiry(question.expiresAt));
    this.setListed(true);
    this.#form.showProblems(question.refused?.problems ?? [], { isQuiet });
  }

  // Neither button submits the form, so Enter in the reason decides nothing.
  #decision() {
    const reason = el("input", { id: newId(), autocomplete: "off" });
    const label = el("label", { for: reason.id }, "Reason ", el("span", { class: "muted" }, "optional"));
    const decide = (approved) => () => this.#send({ approved, reason: reason.value }, approved ? "Approved" : "Denied");
    const field = el("div", { class: "field" }, label, reason);
    return [field, button("Approve", decide(true), "primary"), button("Deny", decide(false), "danger")];
  }

  #answer() {
    const form = schemaForm(this.#question.schema, { draftKey: cardKey(this.#question) });
    this.#form = form;
    form.showProblems(this.#question.refused?.problems ?? [], { isQuiet: true });
    // The task's own validators may yet refuse an answer that is stored. So it is only "Sent", and its draft stays.
    this.element.addEventListener("submit", () => {
      const value = form.read();
      if (value !== undefined) this.#send({ value }, "Sent");
    });
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.element.requestSubmit();
    });
    const decline = button("Decline", () => this.#send({ declined: true }, "Declined"));
    return [form.element, el("button", { class: "primary" }, "Send"), decline];
  }

  async #send(reply, outcome) {
    if (this.#isSending || !this.#isSettled) return;
    this.#isSending = true;
    setText(this.#refusal, "");
    this.#update();
    try {
      await answer(this.#question, reply);
      this.#answered = outcome;
      if (reply.declined) this.#form.clearDraft();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (this.#form && error.body.problems) this.#form.showProblems(error.body.problems);
      // To an approver, a task with no question left for them is unknown.
      else setText(this.#refusal, error.status === 404 ? "This is no longer open to you." : error.message);
    } finally {
      this.#isSending = false;
      this.#update();
    }
    this.#onAnswered();
  }

  #settle() {
    this.#isSettled = true;
    this.#update();
  }

  #update() {
    const isClosing = !this.isOpen && !this.#controls.disabled;
    if (isClosing && this.element.contains(document.activeElement)) this.#outcome.focus({ preventScroll: true });
    this.#controls.disabled = !this.isOpen;
    this.element.classList.toggle("closed", !this.isOpen);
    for (const it of this.element.querySelectorAll(".actions button")) {
      it.ariaDisabled = this.#isSending || !this.#isSettled ? "true" : null; // `disabled` would drop the focus
    }
    setText(this.#outcome, this.#isSending ? "Sending…" : this.#answered || (this.isOpen ? "" : "No longer open"));
  }
}

function details(values) {
  const rows = Object.entries(values).flatMap(([name, value]) => [el("dt", {}, name), el("dd", {}, asText(value))]);
  return rows.length > 0 && el("dl", { class: "details" }, ...rows);
}

// One question or approval, with its form and what became of it.

import { answer, ApiError } from "./api.js";
import { button, el, newId, problem, setText } from "./dom.js";
import { Invalid } from "./fields.js";
import { answerForm } from "./form.js";
import { asText } from "./json.js";
import { expiry } from "./time.js";

// A card that turns up by itself may do so under a click that is already on its way.
const SETTLE_MS = 500;

export class Card {
  #question;
  #onAnswered;
  #controls = el("fieldset", { class: "controls" });
  #outcome = el("p", { class: "outcome", role: "status", tabindex: -1 });
  #refusal = problem();
  #isListed = true;
  #isSending = false;
  #isSettled;
  #answered = "";

  constructor(question, { onAnswered, aside, isSudden }) {
    const { approval, expiresAt, prompt } = question;
    const title = el("h2", { id: newId(), class: "prompt" }, prompt);
    const kind = el("span", { class: "kind" }, approval ? "Approval" : "Question");
    const tool = approval && el("code", {}, approval.tool);
    const head = el("header", {}, kind, tool, expiresAt && expiry(expiresAt), aside?.(question));
    this.#question = question;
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

  // Neither button submits the form, so Enter in the reason decides nothing.
  #decision() {
    const reason = el("input", { id: newId(), autocomplete: "off" });
    const label = el("label", { for: reason.id }, "Reason ", el("span", { class: "muted" }, "optional"));
    const decide = (approved) => () => this.#send({ approved, reason: reason.value }, approved ? "Approved" : "Denied");
    const field = el("div", { class: "field" }, label, reason);
    return [field, button("Approve", decide(true), "primary"), button("Deny", decide(false), "danger")];
  }

  #answer() {
    const form = answerForm(this.#question.schema);
    this.element.addEventListener("submit", () => {
      try {
        this.#send({ value: form.read() }, "Answered");
      } catch (error) {
        if (!(error instanceof Invalid)) throw error;
        setText(this.#refusal, error.message);
        error.point();
      }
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
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      // To an approver, a task with no question left for them is unknown.
      setText(this.#refusal, error.status === 404 ? "This is no longer open to you." : error.message);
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

// One question or approval, with its form and what became of it.
//
// What the server says comes at any time, so it changes neither the card's tab stops nor where the focus is. A closed
// card's controls can still be reached, and do nothing.

import { answer, ApiError } from "./api.js";
import { user } from "./credentials.js";
import { button, definitions, el, newId, problem, scriptedForm, setText } from "./dom.js";
import { draftAt } from "./drafts.js";
import { schemaForm } from "./form.js";
import { asText } from "./json.js";
import { NOT_OPEN, outcomeText } from "./outcomes.js";
import { whenSettled } from "./settling.js";
import { ago, expiry } from "./time.js";

// A question that is asked again, because the task refused its answer, has a new id and belongs in the same card.
export const cardKey = ({ taskId, id, refused }) => JSON.stringify([taskId, refused?.questionId ?? id]);

// "withdrawn" is not final, because a blocked task asks again when it resumes.
const isFinal = (outcome) => ["approved", "denied", "expired"].includes(outcome?.state);

export class Card {
  question;
  checkedAt = 0; // when its task was last asked about it
  #ids = new Set();
  #form;
  #reason;
  #draft;
  #onSent;
  #onShift;
  #controls = el("fieldset", { class: "controls" });
  #status = el("p", { class: "outcome", role: "status" });
  #when = el("span", { class: "when" });
  #refusal = problem();
  #isListed = true;
  #isGone = false;
  #isSending = false;
  #unsettled = 0;
  #sent = "";
  #trouble = "";

  // `onShift` is called when a refusal has moved the focus, or whatever is below the card.
  constructor(question, { onSent, onShift, aside, isSudden }) {
    const { approval, prompt, refused, requester, outcome } = question;
    const title = el("h2", { id: newId(), class: "prompt" }, refused?.prompt ?? prompt);
    const kind = el("span", { class: "kind" }, approval ? "Approval" : "Question");
    const tool = approval && el("code", {}, approval.tool);
    const isAnothers = requester && requester !== user().actorId;
    this.question = question;
    this.#ids.add(question.id);
    this.#onSent = onSent;
    this.#onShift = onShift;
    this.element = scriptedForm(
      { class: "card question", "aria-labelledby": title.id },
      el("header", {}, kind, tool, this.#when, aside?.(question)),
      title,
      isAnothers && el("p", { class: "requester" }, "Asked by ", el("b", {}, requester)),
      approval && details(approval.details),
      this.#controls,
      this.#refusal,
    );
    if (isFinal(outcome)) {
      this.element.classList.add("over");
      this.#controls.replaceWith(el("div", {}, this.#status, el("p", { class: "reason" }, outcome.reason)));
    } else {
      const [fields, ...buttons] = approval ? this.#decision() : this.#answer();
      this.#controls.append(fields, el("div", { class: "actions" }, ...buttons, this.#status));
    }
    for (const type of ["click", "keydown"]) this.#controls.addEventListener(type, (it) => this.#guard(it), true);
    this.#showTime();
    this.#update();
    if (isSudden) this.unsettle();
  }

  get isOpen() {
    return this.#isListed && !this.#sent && !this.question.outcome;
  }

  get isAnswered() {
    return Boolean(this.#sent) || isFinal(this.question.outcome);
  }

  setListed(isListed) {
    this.#isListed = isListed;
    if (isListed) this.#isGone = false;
    this.#update();
  }

  // Whether its task must be asked for the question's state. `listed` is the question in the latest list, if any.
  isInDoubt(listed) {
    const { approval, outcome } = this.question;
    if (listed) return Boolean(outcome) && !isFinal(outcome) && !listed.outcome;
    return approval ? !(outcome || this.#isGone) : this.isOpen;
  }

  // Updates the card from its task's questions. `found` is this card's question, if the task still lists it.
  learn(found) {
    this.checkedAt = Date.now();
    this.#isGone = !found;
    if (!found) this.setListed(false);
    else if (found.approval) this.#setOutcome(found.outcome);
  }

  // Takes an outcome, or opens the card again if this is a new asking of its question.
  renew(question) {
    if (question.outcome) return this.#setOutcome(question.outcome);
    if (this.#ids.has(question.id) || this.#isSending) return;
    this.#ids.add(question.id);
    this.question = question;
    this.#sent = "";
    this.#showTime();
    this.setListed(true);
    this.#showProblems(question.refused?.problems ?? []);
  }

  // Ignores decisions and answers for a moment.
  unsettle() {
    this.#unsettled++;
    this.#update();
    whenSettled(() => {
      this.#unsettled--;
      this.#update();
    });
  }

  // Neither button submits the form, so Enter in the reason decides nothing.
  #decision() {
    this.#draft = draftAt(cardKey(this.question));
    const save = () => this.#draft.write(reason.value);
    const reason = el("input", { id: newId(), autocomplete: "off", value: this.#draft.read(), oninput: save });
    const label = el("label", { for: reason.id }, "Reason ", el("span", { class: "muted" }, "optional"));
    const decide = (approved) => () => this.#send({ approved, reason: reason.value });
    const field = el("div", { class: "field" }, label, reason);
    this.#reason = reason;
    return [field, button("Approve", decide(true), "primary"), button("Deny", decide(false), "danger")];
  }

  #answer() {
    const form = schemaForm(this.question.schema, { draftKey: cardKey(this.question) });
    this.#form = form;
    if (this.question.refused) form.showProblems(this.question.refused.problems, { isQuiet: true });
    this.element.addEventListener("submit", () => {
      if (!this.isOpen) return;
      const value = form.read();
      if (value === undefined) this.#onShift();
      else this.#send({ value });
    });
    const decline = button("Decline", () => this.#send({ declined: true }));
    return [form.element, el("button", { class: "primary" }, "Send"), decline];
  }

  async #send(reply) {
    if (this.#isSending || this.#unsettled || !this.isOpen) return;
    this.#isSending = true;
    this.#trouble = "";
    setText(this.#refusal, "");
    this.#update();
    try {
      await answer(this.question, reply);
      this.#noteSent(reply);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.#noteRefusal(error);
    } finally {
      this.#isSending = false;
      this.#update();
    }
    this.#onSent();
  }

  // The task's own validators may yet refuse an answer that is stored. So it is only "Sent", and its draft stays.
  #noteSent({ approved, reason, declined }) {
    if (this.#form) {
      this.#sent = declined ? "Declined" : "Sent";
      if (declined) this.#form.clearDraft();
    } else {
      const at = new Date().toISOString();
      this.#setOutcome({ state: approved ? "approved" : "denied", by: user().actorId, at, reason });
    }
  }

  #noteRefusal(error) {
    if (!this.#form) {
      this.#trouble = error.isPassing ? "Not confirmed. Try again." : error.status === 404 ? NOT_OPEN : error.message;
    } else if (error.body.problems) {
      this.#showProblems(error.body.problems);
    } else {
      setText(this.#refusal, error.status === 404 ? "This is no longer open to you." : error.message);
      this.#onShift();
    }
  }

  // The focus moves only if it was already in this card.
  #showProblems(problems) {
    this.#form.showProblems(problems, { isQuiet: !this.element.contains(document.activeElement) });
    this.#onShift();
  }

  #setOutcome(outcome) {
    const before = this.question.outcome;
    if (isFinal(before) || before?.state === outcome?.state) return;
    this.question = { ...this.question, outcome };
    this.#trouble = "";
    if (isFinal(outcome)) this.#draft.clear();
    if (outcome?.by) this.#reason.value = this.#reason.title = outcome.reason ?? "";
    if (!outcome) this.unsettle();
    this.#showTime();
    this.#update();
  }

  #showTime() {
    const { expiresAt, outcome } = this.question;
    const time = outcome ? outcome.at && ago(outcome.at) : expiresAt && expiry(expiresAt);
    this.#when.replaceChildren(time ?? "");
  }

  // Stands in for `disabled`, which would take the controls out of the tab order.
  #guard(event) {
    const wouldChange = event.type === "click" || (event.target.matches("select") && event.key !== "Tab");
    if (this.isOpen || !wouldChange) return;
    event.preventDefault();
    event.stopPropagation();
  }

  #update() {
    const { isOpen, question } = this;
    const isBusy = this.#isSending || this.#unsettled > 0;
    this.element.classList.toggle("closed", !isOpen);
    this.#controls.ariaDisabled = isOpen ? null : "true";
    for (const it of this.#controls.querySelectorAll("input, textarea")) it.readOnly = !isOpen;
    for (const it of this.#controls.querySelectorAll(".actions button")) {
      it.ariaDisabled = isBusy || !isOpen ? "true" : null;
    }
    setText(this.#status, this.#statusText());
    this.#status.title = this.#status.textContent;
    this.#status.dataset.outcome = question.outcome?.state ?? (isOpen && this.#trouble ? "trouble" : "");
  }

  #statusText() {
    if (this.question.outcome) return outcomeText(this.question.outcome);
    if (this.#isSending) return "Sending…";
    return this.#sent || (this.isOpen ? this.#trouble : NOT_OPEN);
  }
}

function details(values) {
  const rows = Object.entries(values).map(([name, value]) => [name, asText(value)]);
  return rows.length > 0 && el("dl", { class: "details" }, ...definitions(rows));
}

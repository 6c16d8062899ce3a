// A column of question cards in which nothing moves by itself.
//
// A card is made once, so a refresh cannot wipe its form. New cards go last, and a closed card keeps its place, its
// size and its tab stops. So a click or a key that was meant for one approval cannot land on another.

import { ApiError, listQuestionsOf } from "./api.js";
import { Card, cardKey } from "./card.js";
import { el } from "./dom.js";
import { isTabbing } from "./settling.js";

const RECHECKS = 10; // of cards beyond the list's end, at each refresh
const RETRY_MS = 2_000;

export class Board {
  element = el("div", { class: "board" });
  #cards = new Map();
  #answered = new Map(); // ids by key: a list that was read before an answer still has its question
  #isShown = false;
  #toCheck = new Set(); // the ids of tasks
  #isChecking = false;
  #options;

  // `aside(question)` may give an element for the corner of a card. `onChange` hears of what the board finds out.
  constructor({ onAnswered, aside, onChange = () => {} }) {
    this.#options = { onAnswered, aside, onChange };
  }

  get isEmpty() {
    return !this.#cards.size;
  }

  get hasClosed() {
    return [...this.#cards.values()].some((card) => !card.isOpen);
  }

  get approvals() {
    return [...this.#cards.values()].map((card) => card.question).filter((it) => it.approval);
  }

  // Unless the list is complete, a question that it lacks may only be on a later page.
  show(questions, { isComplete = true } = {}) {
    const listed = new Map(questions.map((question) => [cardKey(question), question]));
    for (const question of questions) this.#cards.get(cardKey(question))?.renew(question);
    for (const [key, card] of this.#cards) {
      if (listed.has(key) || isComplete) card.setListed(listed.has(key));
    }
    this.add(questions);
    this.#isShown = true;

    const doubtful = [...this.#cards].filter(([key, card]) => card.isInDoubt(listed.get(key))).map(([, card]) => card);
    doubtful.sort((one, other) => one.checkedAt - other.checkedAt);
    this.#check(doubtful.filter((card, place) => !card.checkedAt || place < RECHECKS));
  }

  add(questions) {
    const isSudden = this.#isShown || isTabbing();
    const options = { aside: this.#options.aside, isSudden, onShift: () => this.#shift() };
    for (const question of questions) {
      const key = cardKey(question);
      if (this.#cards.has(key) || this.#answered.get(key) === question.id) continue;
      const card = new Card(question, { ...options, onSent: () => this.#afterSending(card) });
      this.#cards.set(key, card);
      this.element.append(card.element);
    }
  }

  clearClosed() {
    for (const [key, card] of this.#cards) {
      if (card.isOpen) continue;
      if (card.isAnswered) this.#answered.set(key, card.question.id);
      card.element.remove();
      this.#cards.delete(key);
    }
  }

  // If a decision was not confirmed, it may be stored anyway or someone else may have decided first, so ask the task.
  #afterSending(card) {
    if (card.question.approval && !card.isAnswered) this.#check([card]);
    this.#options.onChange();
    this.#options.onAnswered();
  }

  #shift() {
    for (const card of this.#cards.values()) if (card.question.approval) card.unsettle();
  }

  // Fetches the questions of these cards' tasks. It fetches one at a time, to leave connections free for answers.
  async #check(cards) {
    for (const card of cards) this.#toCheck.add(card.question.taskId);
    if (this.#isChecking) return;
    this.#isChecking = true;
    for (const taskId of this.#toCheck) {
      if (!this.element.isConnected) break;
      this.#toCheck.delete(taskId);
      try {
        this.#learn(taskId, await listQuestionsOf(taskId));
      } catch (error) {
        if (!(error instanceof ApiError)) throw error;
        if (!error.isPassing) continue;
        this.#toCheck.add(taskId);
        await new Promise((resolve) => setTimeout(resolve, Math.max(RETRY_MS, error.retryMs)));
      }
    }
    this.#isChecking = false;
  }

  #learn(taskId, questions) {
    if (!this.element.isConnected) return;
    const found = new Map(questions.map((question) => [cardKey(question), question]));
    for (const [key, card] of this.#cards) {
      if (card.question.taskId === taskId) card.learn(found.get(key));
    }
    this.#options.onChange();
  }
}

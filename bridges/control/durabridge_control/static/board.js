// A column of question cards in which nothing moves by itself.
//
// A card is made once, so a refresh cannot wipe its form. New cards go last, and a closed card keeps its place
// and its size, so a click that was meant for one approval cannot land on another.

import { Card, cardKey } from "./card.js";
import { el } from "./dom.js";

export class Board {
  element = el("div", { class: "board" });
  #cards = new Map();
  #answered = new Map(); // ids by key: a list that was read before an answer still has its question
  #isShown = false;
  #options;

  // `aside(question)` may give an element for the corner of a card.
  constructor(options) {
    this.#options = options;
  }

  get isEmpty() {
    return !this.#cards.size;
  }

  get hasClosed() {
    return [...this.#cards.values()].some((card) => !card.isOpen);
  }

  // Unless the list is complete, a question that it lacks may only be on a later page.
  show(questions, { isComplete = true } = {}) {
    const open = new Map(questions.map((question) => [cardKey(question), question]));
    for (const [key, card] of this.#cards) {
      if (open.has(key) || isComplete) card.setListed(open.has(key));
    }
    for (const [key, question] of open) {
      this.#cards.get(key)?.renew(question);
      if (this.#cards.has(key) || this.#answered.get(key) === question.id) continue;
      const card = new Card(question, { ...this.#options, isSudden: this.#isShown });
      this.#cards.set(key, card);
      this.element.append(card.element);
    }
    this.#isShown = true;
  }

  clearClosed() {
    for (const [key, card] of this.#cards) {
      if (card.isOpen) continue;
      if (card.isAnswered) this.#answered.set(key, card.id);
      card.element.remove();
      this.#cards.delete(key);
    }
  }
}

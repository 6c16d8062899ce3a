// What a task says of itself, and what comes next.

import { el, setText } from "./dom.js";
import { moment, waking } from "./time.js";

const INTERNAL_ERROR = "Internal error";

export class StatusNote {
  #text = el("p");
  #wake = el("p");
  #help;
  element;

  constructor(taskId, kind) {
    this.#help = el("p", {}, "If you ask for help, pass on this task's id: ", el("code", {}, taskId));
    this.element = el("div", { class: `status-note ${kind}`, hidden: true }, this.#text, this.#wake, this.#help);
  }

  show({ state, statusText, wakesAt }) {
    const wakes = state === "sleeping" && wakesAt;
    const isNewTime = wakes && this.#wake.firstChild?.dateTime !== wakes;
    if (isNewTime) this.#wake.replaceChildren(waking(wakes), ", at ", moment(wakes), ".");
    setText(this.#text, statusText);
    this.#wake.hidden = !wakes;
    this.#help.hidden = !(statusText === INTERNAL_ERROR || state === "blocked");
    this.element.hidden = !statusText && this.#wake.hidden && this.#help.hidden;
    this.element.dataset.state = state;
  }
}

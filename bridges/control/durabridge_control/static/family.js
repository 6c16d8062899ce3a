// A task's children, and what it has used with them.

import { ApiError, getUsage, listChildren } from "./api.js";
import { button, definitions, el, panel, setText } from "./dom.js";
import { Rows } from "./rows.js";

const STEP = 100;

export class Children {
  #taskId;
  #signal;
  #pages = 1;
  #rows = new Rows("Children");
  #count = el("span", { class: "hint" });
  #more = button("Show more", () => this.#showMore(), "link");
  element = panel("Children", this.#rows.element, el("div", { class: "actions" }, this.#count, this.#more));

  constructor(taskId, signal) {
    this.#taskId = taskId;
    this.#signal = signal;
    this.element.hidden = true;
  }

  // New rows go last, so that none moves.
  async refresh() {
    let reply;
    for (let page = 0; page < this.#pages; page++) {
      reply = await listChildren(this.#taskId, { offset: page * STEP, limit: STEP }, this.#signal);
      this.#rows.show([...this.#rows.tasks, ...reply.tasks]);
    }
    const shown = this.#rows.tasks.length;
    setText(this.#count, `${shown} of ${reply.total}`);
    this.#more.parentElement.hidden = shown >= reply.total || this.#pages * STEP >= reply.total;
    this.element.hidden = !shown;
  }

  async #showMore() {
    this.#pages++;
    try {
      await this.refresh();
    } catch (error) {
      if (!(error instanceof ApiError || this.#signal.aborted)) throw error;
    }
  }
}

export function usagePanel(taskId, signal) {
  const list = el("dl", { class: "usage" });
  const element = panel("Usage", list);
  let shown = "";
  element.hidden = true;

  async function refresh() {
    const amounts = Object.entries((await getUsage(taskId, signal)).used);
    if (shown === JSON.stringify(amounts)) return;
    shown = JSON.stringify(amounts);
    list.replaceChildren(...definitions(amounts.map(([unit, amount]) => [unit, grouped(amount)])));
    element.hidden = !amounts.length;
  }

  return { element, refresh };
}

// An amount is text, and never passes through a float.
const grouped = (amount) => amount.replace(/^\d+/, (whole) => BigInt(whole).toLocaleString("en"));

// A list of tasks. A row is made once, and its height never changes.

import { el, setText } from "./dom.js";
import { taskLink } from "./links.js";
import { badge, showState } from "./states.js";
import { ago, waking } from "./time.js";

export class Rows {
  element;
  #rows = new Map();

  constructor(label) {
    this.element = el("ul", { class: "rows tasks", "aria-label": label, hidden: true });
  }

  get tasks() {
    return [...this.#rows.values()].map((row) => row.task);
  }

  // Moves only the rows that must move, and keeps the keyboard's place.
  show(tasks) {
    this.#rows = new Map(tasks.map((task) => [task.taskId, this.#rows.get(task.taskId) ?? new Row(task)]));
    tasks.forEach((task) => this.update(task));
    const list = this.element;
    const elements = [...this.#rows.values()].map((row) => row.element);
    const focused = document.activeElement;
    for (const child of [...list.children]) if (!elements.includes(child)) child.remove();
    elements.forEach((element, index) => {
      if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
    });
    if (list.contains(focused)) focused.focus({ preventScroll: true });
    list.hidden = !tasks.length;
  }

  // Changes a task's row where it is, if it has one.
  update(task) {
    this.#rows.get(task.taskId)?.update(task);
  }

  focus(taskId) {
    this.#rows.get(taskId)?.element.firstChild.focus({ preventScroll: true });
  }
}

class Row {
  #state = badge();
  #status = el("span", { class: "status" });
  #when = el("span", { class: "when" });

  constructor({ taskId, name, title, messageStart }) {
    // The ids of one owner's tasks all begin alike, so the short one is the end.
    const id = el("code", {}, taskId.slice(-8));
    const label = title || messageStart;
    const first = el("b", { class: messageStart ? "label message" : "label", dir: "auto" }, label || name);
    const origin = el("span", { class: "origin" }, label && `${name} `, id);
    const link = el("a", { href: taskLink(taskId) }, first, origin, this.#state, this.#status, this.#when);
    this.element = el("li", { "data-task": taskId }, link);
  }

  update(task) {
    const before = this.task;
    this.task = task;
    showState(this.#state, task.state, task.cancelRequested);
    if (task.updatedAt !== before?.updatedAt) this.#when.replaceChildren(ago(task.updatedAt));
    if (!task.wakesAt) setText(this.#status, task.resultStart || task.statusText);
    else if (task.wakesAt !== before?.wakesAt) this.#status.replaceChildren(waking(task.wakesAt));
  }
}

// A task's output, artifacts and messages, folded from a view and the events after it.

import { el, panel } from "./dom.js";
import { appendParts } from "./parts.js";

export const REPLY = "reply";

function section(title) {
  const body = el("div", { class: "stack" });
  return { body, element: panel(title, body) };
}

export class Content {
  #taskId;
  #output = section("Output");
  #artifacts = section("Artifacts");
  #messages = section("Messages");
  #named = new Map();
  elements = [this.#output.element, this.#artifacts.element, this.#messages.element];

  constructor(taskId) {
    this.#taskId = taskId;
  }

  reset({ artifacts, messages }) {
    this.#named.clear();
    for (const it of [this.#output, this.#artifacts, this.#messages]) {
      it.body.replaceChildren();
      it.element.hidden = true;
    }
    artifacts.forEach((artifact) => this.addChunk(artifact));
    messages.forEach((message) => this.addMessage(message));
  }

  // A chunk that does not append replaces the artifact, which is how a task takes back text after a crash.
  addChunk({ name, parts, append }) {
    const holder = name === REPLY ? this.#output.body : this.#holderOf(name, parts);
    if (!append) holder.replaceChildren();
    appendParts(holder, parts, { taskId: this.#taskId, artifact: name });
    (name === REPLY ? this.#output : this.#artifacts).element.hidden = false;
  }

  addMessage({ role, parts }) {
    const sender = el("h3", {}, role === "user" ? "You" : "Task");
    this.#messages.body.append(el("div", {}, sender, appendParts(el("div", { class: "stack" }), parts)));
    this.#messages.element.hidden = false;
  }

  #holderOf(name, parts) {
    if (!this.#named.has(name)) {
      const holder = el("div", { class: "stack" });
      this.#artifacts.body.append(el("div", {}, parts[0]?.filename !== name && el("h3", {}, name), holder));
      this.#named.set(name, holder);
    }
    return this.#named.get(name);
  }
}

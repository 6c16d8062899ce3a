// What happened to a task, oldest first.

import { REPLY } from "./content.js";
import { el, panel } from "./dom.js";
import { STATES } from "./states.js";
import { moment } from "./time.js";

const MAX_ENTRIES = 500;

export class Timeline {
  #list = el("ol", { class: "timeline" });
  #cut = el("p", { class: "hint" }, "Earlier events are not shown.");
  #asked = new Set();
  #attached = new Set();
  #last = {};
  element = panel("Timeline", this.#cut, this.#list);

  reset(isCut) {
    this.#list.replaceChildren();
    this.#asked.clear();
    this.#attached.clear();
    this.#last = {};
    this.#cut.hidden = !isCut;
  }

  add({ type, data }) {
    if (type === "status") this.#addStatus(data);
    else if (type === "artifact" && !this.#attached.has(data.name)) this.#addArtifact(data.name);
  }

  #addStatus({ state, statusText, questions, at }) {
    const prompts = questions.filter((it) => !this.#asked.has(it.id)).map((it) => it.prompt);
    const last = this.#last;
    this.#last = { state, statusText };
    questions.forEach((it) => this.#asked.add(it.id));
    const news = statusText !== last.statusText && statusText;
    if (prompts.length) this.#append(state, STATES[state], moment(at), prompts);
    else if (state !== last.state) this.#append(state, STATES[state], moment(at), [news]);
    else if (news) this.#append(null, "Progress", moment(at), [news]);
  }

  #addArtifact(name) {
    this.#attached.add(name);
    if (name === REPLY) this.#append(null, "Output", null, []);
    else this.#append(null, "Artifact", null, [name]);
  }

  #append(state, title, time, lines) {
    const notes = lines.filter(Boolean).map((line) => el("p", {}, line));
    this.#list.append(el("li", { "data-state": state }, el("div", {}, el("b", {}, title), time), ...notes));
    if (this.#list.childElementCount > MAX_ENTRIES) {
      this.#list.firstElementChild.remove();
      this.#cut.hidden = false;
    }
  }
}

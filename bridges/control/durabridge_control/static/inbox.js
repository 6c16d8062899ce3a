// The questions that wait for the user, kept fresh for as long as they are signed in.

import { listQuestions } from "./api.js";
import { poll } from "./pace.js";

const PAGE_TASKS = 50;

// A page may be empty and still have a next, so it reads on until it has found something.
async function readQuestions(signal, leastPages) {
  const questions = [];
  let cursor = null;
  let pages = 0;
  do {
    const page = await listQuestions({ cursor, limit: PAGE_TASKS }, signal);
    questions.push(...page.questions);
    cursor = page.nextCursor;
  } while (cursor && (++pages < leastPages || !questions.length));
  return { questions, hasMore: Boolean(cursor) };
}

export class Inbox extends EventTarget {
  questions = null; // until the first read
  hasMore = false;
  refusal = "";
  #pages = 1;
  #reads = 0;
  #shown = 0;
  #signal;

  constructor(signal) {
    super();
    this.#signal = signal;
    poll(signal, () => this.#read(), (error) => this.#change({ refusal: error.message }));
  }

  get count() {
    return this.questions?.length ? `${this.questions.length}${this.hasMore ? "+" : ""}` : "";
  }

  watch(signal, listener) {
    this.addEventListener("change", listener, { signal });
  }

  // Reads at once. A failure is ignored here, because the next poll will meet it too and report it.
  refresh() {
    this.#read().catch(() => {});
  }

  showMore() {
    this.#pages++;
    this.refresh();
  }

  async #read() {
    const read = ++this.#reads;
    const found = await readQuestions(this.#signal, this.#pages);
    if (read < this.#shown) return; // a later read overtook this one
    this.#shown = read;
    this.#change({ ...found, refusal: "" });
  }

  #change(fields) {
    Object.assign(this, fields);
    this.dispatchEvent(new Event("change"));
  }
}

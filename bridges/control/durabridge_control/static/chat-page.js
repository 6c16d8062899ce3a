// A conversation with a task that takes messages. Each turn is a task, so the server has all of it: the page holds
// only the conversation's id, in its address.

import { getView, listTasks } from "./api.js";
import { about, isChat, offerElement, randomId, titleOf, withCatalogue } from "./catalogue.js";
import { composer } from "./composer.js";
import { button, el, heading, problem, setText } from "./dom.js";
import { chatLink } from "./links.js";
import { poll } from "./pace.js";
import { Turn } from "./turn.js";

const PAGE_TURNS = 20;
const NEAR_PX = 48;
const NOT_YET = "Not sent, since the last turn had not ended. Wait for it, answer it or stop it.";

export function chatPage({ name, conversationId }, signal, inbox) {
  // The id is chosen before the first message, so that a reload finds that turn even if the reply to it was lost.
  if (!conversationId) history.replaceState(null, "", chatLink(name, (conversationId = randomId())));
  const title = heading(name);

  function make(offer) {
    const transcript = new Transcript(conversationId, signal, inbox);
    const whyWait = () => offer.conversational && transcript.isBusy && NOT_YET;
    const next = composer(offer, conversationId, { whyWait, onStarted: (task) => transcript.addOwn(task) });
    const forgets = !offer.conversational && el("p", { class: "hint" }, "It does not remember earlier messages.");
    setText(title, titleOf(offer));
    queueMicrotask(next.focus);
    return [el("div", {}, about(offer), forgets), transcript.element, next.element];
  }

  const head = el("div", { class: "head" }, title, el("a", { class: "button", href: chatLink(name) }, "New chat"));
  return el("div", { class: "narrow chat" }, head, offerElement(name, signal, make));
}

// The way from a task's page to its conversation. It stays hidden unless the user can chat with that task.
export function chatButton({ name, conversationId, parentId }, signal) {
  const href = chatLink(name, conversationId);
  const link = el("a", { class: "button to-chat", href, hidden: true }, "Open the chat");
  const offer = (offers) => (link.hidden = !offers.some((it) => it.name === name && isChat(it)));
  if (!parentId) withCatalogue(signal, offer); // a child talks with its parent
  return link;
}

class Transcript {
  #log = el("div", { class: "log", role: "log", "aria-label": "Conversation" });
  #earlier = button("Show earlier turns", () => this.#readEarlier());
  #refusal = problem();
  element = el("div", { class: "transcript" }, this.#earlier, this.#log, this.#refusal);
  #turns = new Map();
  #cursor; // of the next page of earlier turns
  #conversationId;
  #signal;
  #inbox;
  #goToEnd;

  constructor(conversationId, signal, inbox) {
    this.#conversationId = conversationId;
    this.#signal = signal;
    this.#inbox = inbox;
    this.#earlier.hidden = true;
    this.#goToEnd = followEnd(this.#log, signal, () => [...this.#turns.values()].some((turn) => turn.isAsking));
    // Turns also come from other tabs and other clients.
    poll(signal, () => this.#readLatest(), (error) => setText(this.#refusal, error.message));
  }

  get isBusy() {
    return [...this.#turns.values()].some((turn) => !turn.hasEnded);
  }

  addOwn(task) {
    this.#add([task]).catch(() => {}); // the next poll finds it, or meets the same failure and deals with it
    this.#goToEnd();
  }

  async #readLatest() {
    const isFirst = this.#cursor === undefined;
    const known = new Set(this.#turns.keys());
    let page = { nextCursor: null };
    const tasks = [];
    // After a long outage there may be more new turns than a page holds.
    do {
      page = await this.#list(page.nextCursor);
      tasks.push(...page.tasks);
    } while (!isFirst && page.nextCursor && !page.tasks.some((task) => known.has(task.taskId)));
    await this.#add(tasks);
    if (isFirst) this.#setCursor(page.nextCursor);
    setText(this.#refusal, "");
  }

  async #readEarlier() {
    try {
      const { tasks, nextCursor } = await this.#list(this.#cursor);
      await this.#add(tasks);
      this.#setCursor(nextCursor);
    } catch (error) {
      setText(this.#refusal, error.message);
    }
  }

  #list(cursor) {
    return listTasks({ conversationId: this.#conversationId, cursor, limit: PAGE_TURNS }, this.#signal);
  }

  #setCursor(cursor) {
    this.#cursor = cursor;
    this.#earlier.hidden = !cursor;
  }

  // The list is in the order of the last change, newest first, and the log in the order of starting.
  async #add(tasks) {
    const isNew = ({ taskId }) => !this.#turns.has(taskId);
    const views = await Promise.all(tasks.filter(isNew).map(({ taskId }) => getView(taskId, this.#signal)));
    for (const view of views.filter(isNew).reverse()) {
      const turn = new Turn(view, this.#signal, this.#inbox);
      const later = [...this.#turns.values()].filter((it) => it.createdAt > turn.createdAt);
      const [next] = later.sort((one, other) => one.createdAt - other.createdAt);
      this.#log.insertBefore(turn.element, next?.element ?? null);
      this.#turns.set(view.taskId, turn);
    }
  }
}

// Keeps the page's end in view as the log grows, until the user scrolls up. The page stands still while a question is
// open, so that its buttons do. Gives a function that goes to the end again.
function followEnd(log, signal, isAsking) {
  const root = document.documentElement;
  let isFollowing = true;
  let wasAsking = false;
  let top = 0;

  function goToEnd() {
    isFollowing = true;
    scrollTo(0, root.scrollHeight);
  }

  function onScroll() {
    const isNearEnd = root.scrollHeight - root.clientHeight - scrollY < NEAR_PX;
    if (isNearEnd || scrollY < top) isFollowing = isNearEnd;
    top = scrollY;
  }

  const observer = new ResizeObserver(() => {
    if (isFollowing && !(wasAsking && isAsking())) goToEnd();
    wasAsking = isAsking();
  });
  observer.observe(log);
  addEventListener("scroll", onScroll, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
  return goToEnd;
}

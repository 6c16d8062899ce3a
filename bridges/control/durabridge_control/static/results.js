// One page of the list of tasks, or of a search, kept current.
//
// Tasks are listed by their latest status, so their order keeps changing. While the user may be aiming at a row, rows
// change only in place, and a button offers the rest. The browser's history keeps the ids of the rows and how far the
// page was scrolled, so Back shows the same rows at the same place.

import { getAbout, listTasks } from "./api.js";
import { button, el, emptyState, problem, setText } from "./dom.js";
import { listLink, startLink } from "./links.js";
import { poll } from "./pace.js";
import { Rows } from "./rows.js";
import { hasEnded } from "./states.js";

const PAGE_SIZE = 25;

// The history outlives a reload too, but whoever reloads wants the list as it is now.
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
if (isReload && history.state?.taskIds) history.replaceState(null, "");

const idsOf = (tasks) => tasks.map((task) => task.taskId);

export class Results {
  element;
  offer = button("Update the list", () => this.#onUpdate(), "update");
  #onUpdate;
  #filter;
  #cursors;
  #signal;
  #rows = new Rows("Tasks");
  #empty;
  #progress = el("p", { class: "muted searching", role: "status" });
  #older = el("a", { class: "button older", hidden: true }, "Older");
  #next; // where reading goes on: a cursor, or null at the end of the list
  #isRead = false;
  #place = history.state?.taskIds?.length ? history.state : null; // if the user has come back
  #address = location.hash;

  // `onUpdate` must replace these results with new ones.
  constructor(filter, cursors, signal, onUpdate) {
    this.#filter = filter;
    this.#cursors = cursors;
    this.#signal = signal;
    this.#next = cursors.at(-1);
    this.#empty = emptyNote(filter, cursors);
    this.#empty.hidden = this.offer.hidden = true;
    this.#onUpdate = onUpdate;

    const newerLink = listLink({ ...filter, cursors: cursors.slice(0, -1) });
    const newer = cursors.length > 0 && el("a", { class: "button", href: newerLink }, "Newer");
    const pages = el("nav", { class: "pages", "aria-label": "Pages" }, newer, this.#older);
    const refusal = problem();
    this.#rows.element.classList.add("card");
    this.element = el("div", {}, refusal, this.#rows.element, this.#progress, this.#empty, pages);
    this.element.addEventListener("click", ({ target }) => this.#remember(target.closest("li")?.dataset.task));
    addEventListener("scrollend", () => this.#remember(), { signal });

    const refresh = async () => {
      await (this.#isRead ? this.#refresh() : this.#place ? this.#restore(this.#place) : this.#read());
      setText(refusal, "");
    };
    poll(signal, refresh, (error) => {
      setText(this.#progress, "");
      setText(refusal, error.message);
    });
  }

  // A reply may be short or empty and still have a next, as when a search has looked at only some of the tasks.
  async #read() {
    if (this.#filter.search) setText(this.#progress, "Searching…");
    let replies = 0;
    while (this.#next !== null && this.#rows.tasks.length < PAGE_SIZE) {
      const { tasks, nextCursor } = await this.#list(this.#next, PAGE_SIZE - this.#rows.tasks.length);
      this.#rows.show([...this.#rows.tasks, ...tasks]);
      this.#next = nextCursor;
      replies++;
    }
    // A task whose status changed meanwhile has moved to the front, where the search had already been.
    if (replies > 1 && !this.#rows.tasks.length) this.#rows.show((await this.#front()).tasks);
    this.#settle();
    this.#remember();
  }

  async #restore({ taskIds, next, top, opened }) {
    this.#rows.show(await this.#each(taskIds));
    if (!this.#rows.tasks.length) return this.#onUpdate(); // they are gone, or were another user's
    this.#next = next;
    this.#settle();
    scrollTo(0, top);
    this.#rows.focus(opened);
  }

  async #refresh() {
    const { tasks, nextCursor } = await this.#front();
    const isWhole = !nextCursor || tasks.length === PAGE_SIZE;
    const shown = this.#rows.tasks;
    if (!shown.length && tasks.length && !isWhole) return this.#onUpdate();
    if (isWhole && !(shown.length && this.#isHeld())) {
      this.#rows.show(tasks);
      this.#next = nextCursor;
      this.#settle();
      return this.#remember();
    }
    const listed = idsOf(tasks);
    const others = shown.filter((task) => !listed.includes(task.taskId));
    const hasNew = listed.some((id) => !idsOf(shown).includes(id));
    this.offer.hidden = !(hasNew || (isWhole && others.length));
    tasks.forEach((task) => this.#rows.update(task));
    const unfinished = others.filter((task) => !hasEnded(task.state));
    for (const task of await this.#each(idsOf(unfinished))) this.#rows.update(task);
  }

  // Whether rows must stay where they are. On a touch screen they always must, since there is no hover to detect.
  #isHeld() {
    const isByTouch = matchMedia("(pointer: coarse)").matches;
    return Boolean(this.#place) || isByTouch || scrollY > 0 || this.element.matches(":hover");
  }

  #settle() {
    this.#isRead = true;
    setText(this.#progress, "");
    this.offer.hidden = true;
    this.#empty.hidden = this.#rows.tasks.length > 0;
    this.#older.hidden = !this.#next;
    this.#older.href = listLink({ ...this.#filter, cursors: [...this.#cursors, this.#next] });
  }

  // Ids only, since the history outlives signing out. The address changes a moment before this page is told to go.
  #remember(opened) {
    const place = { taskIds: idsOf(this.#rows.tasks), next: this.#next, top: scrollY, opened };
    const isNews = JSON.stringify(place) !== JSON.stringify({ ...history.state, opened });
    const isHere = this.#isRead && location.hash === this.#address && !this.#signal.aborted;
    if (isHere && (isNews || opened)) history.replaceState(place, "");
  }

  #list = (cursor, limit) => listTasks({ ...this.#filter, cursor, limit }, this.#signal);
  #front = () => this.#list(this.#cursors.at(-1), PAGE_SIZE);

  // Reads each task, and leaves out those that no longer exist.
  async #each(taskIds) {
    const unlessGone = (error) => (error.status === 404 ? null : Promise.reject(error));
    const tasks = await Promise.all(taskIds.map((id) => getAbout(id, this.#signal).catch(unlessGone)));
    return tasks.filter(Boolean);
  }
}

function emptyNote({ search, state, conversationId }, cursors) {
  const all = el("a", { href: listLink({}) }, "Show all your tasks");
  if (search) return emptyState(cursors.length ? "No more tasks match" : "No task matches", all);
  if (state || conversationId || cursors.length) return emptyState("No tasks here", all);
  return emptyState("No tasks yet", el("a", { href: startLink() }, "Start a task"), ", and it appears here.");
}

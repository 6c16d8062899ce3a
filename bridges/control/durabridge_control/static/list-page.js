// The user's tasks, a page at a time.

import { listTasks } from "./api.js";
import { el, emptyState, heading, problem, setText } from "./dom.js";
import { listLink, taskLink } from "./links.js";
import { poll } from "./pace.js";
import { badge, showState, STATES } from "./states.js";
import { ago } from "./time.js";

const PAGE_SIZE = 25;

export function listPage({ filter, cursors }, signal) {
  const list = el("ul", { class: "card tasks", "aria-label": "Tasks", hidden: true });
  const isNarrowed = filter.state || filter.conversationId || cursors.length;
  const empty = isNarrowed
    ? emptyState("No tasks here", el("a", { href: listLink({}) }, "Show all your tasks"))
    : emptyState("No tasks yet", "The tasks that you start over A2A or MCP appear here.");
  const newerLink = listLink({ ...filter, cursors: cursors.slice(0, -1) });
  const newer = cursors.length > 0 && el("a", { class: "button", href: newerLink }, "Newer");
  const older = el("a", { class: "button older", hidden: true }, "Older");
  const refusal = problem();
  let rows = new Map();
  empty.hidden = true;

  async function refresh() {
    const { tasks, nextCursor } = await listTasks({ ...filter, cursor: cursors.at(-1), limit: PAGE_SIZE }, signal);
    rows = new Map(tasks.map((task) => [task.taskId, rows.get(task.taskId) ?? newRow(task)]));
    for (const task of tasks) rows.get(task.taskId).update(task);
    arrange(list, [...rows.values()].map((row) => row.element));
    list.hidden = !tasks.length;
    empty.hidden = tasks.length > 0;
    older.hidden = !nextCursor;
    older.href = listLink({ ...filter, cursors: [...cursors, nextCursor] });
    setText(refusal, "");
  }

  poll(signal, refresh, (error) => setText(refusal, error.message));
  return el(
    "div",
    {},
    heading("Tasks"),
    filter.conversationId && conversationNote(filter),
    stateFilter(filter),
    refusal,
    list,
    empty,
    el("nav", { class: "pages", "aria-label": "Pages" }, newer, older),
  );
}

function conversationNote({ state, conversationId }) {
  const all = el("a", { href: listLink({ state }) }, "Show all");
  return el("p", { class: "muted" }, "In the conversation ", el("code", {}, conversationId), ". ", all);
}

function stateFilter(filter) {
  const chip = ([state, label]) =>
    el("a", { href: listLink({ ...filter, state }), "aria-current": state === filter.state && "true" }, label);
  const chips = [[null, "All"], ...Object.entries(STATES)].map(chip);
  return el("nav", { class: "chips", "aria-label": "Filter by state" }, ...chips);
}

function newRow({ taskId, name }) {
  const state = badge();
  const text = el("span", { class: "status" });
  const when = el("span", { class: "when" });
  const title = el("span", { class: "name" }, el("b", {}, name), " ", el("code", {}, taskId.slice(-8)));
  return {
    element: el("li", {}, el("a", { href: taskLink(taskId) }, title, state, text, when)),
    update(task) {
      showState(state, task.state);
      setText(text, task.statusText);
      if (when.firstChild?.dateTime !== task.updatedAt) when.replaceChildren(ago(task.updatedAt));
    },
  };
}

// Moves only the rows that must move, and keeps the keyboard's place.
function arrange(list, elements) {
  const focused = document.activeElement;
  for (const child of [...list.children]) if (!elements.includes(child)) child.remove();
  elements.forEach((element, index) => {
    if (list.children[index] !== element) list.insertBefore(element, list.children[index] ?? null);
  });
  if (list.contains(focused)) focused.focus({ preventScroll: true });
}

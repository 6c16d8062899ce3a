// The user's tasks: a search box and filters, above the results.

import { el, heading } from "./dom.js";
import { listLink } from "./links.js";
import { Results } from "./results.js";
import { STATES } from "./states.js";

const TYPING_MS = 250;
const LONGEST_SEARCH = 200;

export function listPage({ filter, cursors }, signal) {
  const corner = el("div");
  const body = el("div");
  const box = el("input", {
    type: "search",
    value: filter.search,
    maxlength: LONGEST_SEARCH,
    placeholder: "Search by title, name or id",
    "aria-label": "Search tasks",
    oninput: () => searchIn(TYPING_MS),
    onkeydown: ({ key }) => key === "Enter" && searchIn(0),
  });
  let showing;
  let typing;

  function show() {
    showing?.abort();
    showing = new AbortController();
    const results = new Results(filter, cursors, AbortSignal.any([signal, showing.signal]), showAfresh);
    corner.replaceChildren(results.offer);
    body.replaceChildren(stateFilter(filter), filter.conversationId ? conversationNote(filter) : "", results.element);
  }

  // The address is replaced, so that Back does not step through what was typed.
  function showAfresh() {
    const hadFocus = corner.contains(document.activeElement);
    history.replaceState(null, "", listLink({ ...filter, cursors }));
    show();
    if (hadFocus) title.focus();
  }

  function searchIn(delayMs) {
    clearTimeout(typing);
    typing = setTimeout(() => {
      if (signal.aborted) return;
      filter = { ...filter, search: box.value.trim() };
      cursors = [];
      showAfresh();
    }, delayMs);
  }

  const title = heading("Tasks");
  show();
  return el("div", {}, el("div", { class: "head" }, title, corner), el("search", {}, box), body);
}

function conversationNote(filter) {
  const all = el("a", { href: listLink({ ...filter, conversationId: null }) }, "Show all");
  return el("p", { class: "muted within" }, "In the conversation ", el("code", {}, filter.conversationId), ". ", all);
}

function stateFilter(filter) {
  const chip = ([state, label]) =>
    el("a", { href: listLink({ ...filter, state }), "aria-current": state === filter.state && "true" }, label);
  const chips = [[null, "All"], ...Object.entries(STATES)].map(chip);
  return el("nav", { class: "chips", "aria-label": "Filter by state" }, ...chips);
}

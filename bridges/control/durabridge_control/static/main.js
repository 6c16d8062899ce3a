// The shell: which page is open.

import { news } from "./api.js";
import { chatPage } from "./chat-page.js";
import { config } from "./config.js";
import { emptyState, setText } from "./dom.js";
import { inboxPage } from "./inbox-page.js";
import { Inbox } from "./inbox.js";
import { isSupported } from "./json.js";
import { currentPlace } from "./links.js";
import { listPage } from "./list-page.js";
import { keepSignedIn } from "./session.js";
import { cataloguePage, startPage } from "./start-page.js";
import { taskPage } from "./task-page.js";

// Each takes the place, a signal that ends when the user leaves it, and the inbox.
const PAGES = {
  list: listPage,
  task: taskPage,
  inbox: inboxPage,
  catalogue: cataloguePage,
  start: startPage,
  chat: chatPage,
};
const SECTIONS = { "to-tasks": ["list", "task"], "to-inbox": ["inbox"], "to-start": ["catalogue", "start", "chat"] };

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let visit = null;

function show(page) {
  main.replaceChildren(page);
  scrollTo(0, 0);
  page.querySelector("[autofocus], h1").focus({ preventScroll: true });
}

function showWaiting(count) {
  setText(byId("waiting"), count);
  document.title = count ? `(${count}) ${config.name}` : config.name;
}

function navigate(inbox) {
  visit?.abort();
  visit = new AbortController();
  const place = currentPlace();
  for (const [id, pages] of Object.entries(SECTIONS)) byId(id).ariaCurrent = pages.includes(place.page) ? "page" : null;
  show(PAGES[place.page](place, visit.signal, inbox));
}

function enter(signal) {
  const inbox = new Inbox(signal);
  inbox.watch(signal, () => showWaiting(inbox.count));
  byId("sections").hidden = false;
  addEventListener("hashchange", () => navigate(inbox), { signal });
  signal.addEventListener("abort", leave);
  if (location.hash) navigate(inbox);
  else inbox.addEventListener("change", () => land(inbox), { once: true, signal });
}

// An address that names no page leads to where the work is.
function land(inbox) {
  if (location.hash) return;
  history.replaceState(null, "", inbox.count ? "#/inbox" : "#/tasks");
  navigate(inbox);
}

function leave() {
  visit?.abort();
  showWaiting("");
  byId("sections").hidden = true;
}

news.addEventListener("contact", ({ detail }) => setText(byId("outage"), detail));

if (isSupported) keepSignedIn(show, enter);
else main.append(emptyState("This browser is too old", "It would round large numbers. Please update it."));

// The console's entry point. It opens the page that the address names.

import { chatPage } from "./chat-page.js";
import { config } from "./config.js";
import { setText } from "./dom.js";
import { inboxPage } from "./inbox-page.js";
import { Inbox } from "./inbox.js";
import { currentPlace } from "./links.js";
import { listPage } from "./list-page.js";
import { keepSignedIn } from "./session.js";
import { byId, closePage, openPage, startShell } from "./shell.js";
import { cataloguePage, startPage } from "./start-page.js";
import { taskPage } from "./task-page.js";

const PAGES = {
  list: listPage,
  task: taskPage,
  inbox: inboxPage,
  catalogue: cataloguePage,
  start: startPage,
  chat: chatPage,
};
const SECTIONS = { "to-tasks": ["list", "task"], "to-inbox": ["inbox"], "to-start": ["catalogue", "start", "chat"] };

function showWaiting(count) {
  setText(byId("waiting"), count);
  document.title = count ? `(${count}) ${config.name}` : config.name;
}

function navigate(inbox) {
  const place = currentPlace();
  for (const [id, pages] of Object.entries(SECTIONS)) byId(id).ariaCurrent = pages.includes(place.page) ? "page" : null;
  openPage(PAGES, place, inbox);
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

// If the address names no page, this opens the inbox when questions are waiting, and otherwise the list.
function land(inbox) {
  if (location.hash) return;
  history.replaceState(null, "", inbox.count ? "#/inbox" : "#/tasks");
  navigate(inbox);
}

function leave() {
  closePage();
  showWaiting("");
  byId("sections").hidden = true;
}

startShell(() => keepSignedIn(enter));

// The shell: who is signed in, and which page is open.

import { ApiError, check, news } from "./api.js";
import { chatPage } from "./chat-page.js";
import { config } from "./config.js";
import { credentials, forget } from "./credentials.js";
import { emptyState, setText } from "./dom.js";
import { inboxPage } from "./inbox-page.js";
import { Inbox } from "./inbox.js";
import { isSupported } from "./json.js";
import { currentPlace } from "./links.js";
import { listPage } from "./list-page.js";
import { signInPage } from "./sign-in-page.js";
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
let session = null;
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

function enter() {
  session = new AbortController();
  const { signal } = session;
  const inbox = new Inbox(signal);
  inbox.watch(signal, () => showWaiting(inbox.count));
  byId("sections").hidden = false;
  byId("sign-out").hidden = !credentials();
  addEventListener("hashchange", () => navigate(inbox), { signal });
  news.addEventListener("unauthorized", () => leave("Your sign-in is no longer valid. Sign in again."), { signal });
  navigate(inbox);
}

function leave(reason) {
  session?.abort();
  visit?.abort();
  forget();
  showWaiting("");
  byId("sections").hidden = byId("sign-out").hidden = true;
  show(signInPage(reason, enter));
}

// The authenticator may know the caller already, by a cookie or by a header that a proxy adds.
async function isLetIn() {
  try {
    await check(null);
    return true;
  } catch (error) {
    if (error instanceof ApiError) return false;
    throw error;
  }
}

news.addEventListener("contact", ({ detail }) => setText(byId("outage"), detail));
byId("sign-out").addEventListener("click", () => leave(""));

if (!isSupported) main.append(emptyState("This browser is too old", "It would round large numbers. Please update it."));
else if (!config.headers.length || credentials() || (await isLetIn())) enter();
else leave("");

// The shell: which operator is signed in, and which page is open.

import { ApiError, getCaller, news } from "../api.js";
import { credentials, forget } from "../credentials.js";
import { emptyState, setText } from "../dom.js";
import { isSupported } from "../json.js";
import { signInPage } from "../sign-in-page.js";
import { auditPage } from "./audit-page.js";
import { currentPlace } from "./links.js";
import { listPage } from "./list-page.js";
import { overviewPage } from "./overview-page.js";
import { taskPage } from "./task-page.js";

// Each takes the place, and a signal that ends when the operator leaves it.
const PAGES = { overview: overviewPage, tasks: listPage, task: taskPage, audit: auditPage };

const main = document.querySelector("main");
const byId = (id) => document.getElementById(id);
let session = null;
let visit = null;

function show(page) {
  main.replaceChildren(page);
  scrollTo(0, 0);
  page.querySelector("[autofocus], h1").focus({ preventScroll: true });
}

function navigate() {
  visit?.abort();
  visit = new AbortController();
  const place = currentPlace();
  for (const link of byId("sections").children) link.ariaCurrent = location.hash.startsWith(link.hash) ? "page" : null;
  show(PAGES[place.page](place, visit.signal));
}

// Null if the server does not know the caller as an operator, or cannot say.
async function nameOfOperator(as) {
  try {
    return (await getCaller(as)).name;
  } catch (error) {
    if (error instanceof ApiError) return null;
    throw error;
  }
}

function enter() {
  session = new AbortController();
  const { signal } = session;
  byId("sections").hidden = false;
  byId("sign-out").hidden = !credentials();
  addEventListener("hashchange", navigate, { signal });
  news.addEventListener("unauthorized", () => leave("Your sign-in is no longer valid. Sign in again."), { signal });
  nameOfOperator().then((name) => signal.aborted || setText(byId("operator"), name ?? ""));
  if (!location.hash) history.replaceState(null, "", "#/overview");
  navigate();
}

function leave(reason) {
  session?.abort();
  visit?.abort();
  forget();
  setText(byId("operator"), "");
  byId("sections").hidden = byId("sign-out").hidden = true;
  show(signInPage(reason, enter));
}

news.addEventListener("contact", ({ detail }) => setText(byId("outage"), detail));
byId("sign-out").addEventListener("click", () => leave(""));

if (!isSupported) main.append(emptyState("This browser is too old", "It would round large numbers. Please update it."));
else if (credentials() || (await nameOfOperator(null))) enter();
else leave("");

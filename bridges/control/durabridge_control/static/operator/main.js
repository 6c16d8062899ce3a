// The entry point of the operator's view. It signs the operator in, and opens the page that the address names.

import { ApiError, getCaller, news } from "../api.js";
import { credentials, forget } from "../credentials.js";
import { setText } from "../dom.js";
import { byId, closePage, openPage, show, startShell } from "../shell.js";
import { LAPSED, signInPage } from "../sign-in-page.js";
import { auditPage } from "./audit-page.js";
import { currentPlace } from "./links.js";
import { listPage } from "./list-page.js";
import { overviewPage } from "./overview-page.js";
import { taskPage } from "./task-page.js";

const PAGES = { overview: overviewPage, tasks: listPage, task: taskPage, audit: auditPage };

let session = null;

function navigate() {
  for (const link of byId("sections").children) link.ariaCurrent = location.hash.startsWith(link.hash) ? "page" : null;
  openPage(PAGES, currentPlace());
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
  news.addEventListener("unauthorized", () => leave(LAPSED), { signal });
  nameOfOperator().then((name) => signal.aborted || setText(byId("operator"), name ?? ""));
  if (!location.hash) history.replaceState(null, "", "#/overview");
  navigate();
}

function leave(reason) {
  session?.abort();
  closePage();
  forget();
  setText(byId("operator"), "");
  byId("sections").hidden = byId("sign-out").hidden = true;
  show(signInPage(reason, enter));
}

byId("sign-out").addEventListener("click", () => leave(""));

startShell(async () => {
  if (credentials() || (await nameOfOperator(null))) enter();
  else leave("");
});

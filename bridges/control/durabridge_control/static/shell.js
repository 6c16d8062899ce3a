// The frame that the console and the operator's view share. It shows one page at a time, and any outage.

import { news } from "./api.js";
import { emptyState, setText } from "./dom.js";
import { isSupported } from "./json.js";

const main = document.querySelector("main");
let visit = null;

export const byId = (id) => document.getElementById(id);

export function show(page) {
  main.replaceChildren(page);
  scrollTo(0, 0);
  page.querySelector("[autofocus], h1").focus({ preventScroll: true });
}

export const closePage = () => visit?.abort();

// Each of the `pages` is a function. It takes the place, a signal that aborts when the page closes, and `extras`.
export function openPage(pages, place, ...extras) {
  closePage();
  visit = new AbortController();
  show(pages[place.page](place, visit.signal, ...extras));
}

export function startShell(signIn) {
  news.addEventListener("contact", ({ detail }) => setText(byId("outage"), detail));
  if (isSupported) signIn();
  else main.append(emptyState("This browser is too old", "It would round large numbers. Please update it."));
}

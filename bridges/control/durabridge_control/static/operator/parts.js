// What the pages are built from.

import { definitions, el, newId } from "../dom.js";
import { badge, showState } from "../states.js";
import * as time from "../time.js";
import { linkTo } from "./links.js";

const UNITS = [["d", 86_400], ["h", 3_600], ["min", 60], ["s", 1]];
const CARETS = /^ {4,}[~^]+\n/gm;
const ENGINE_FRAMES = /(?:^ {2}File ".*[/\\]durabridge[/\\]engine[/\\].*\n(?: {4}.*\n)*)+/gm;
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 30 });

// A timer may be set further ahead than a date can say.
const iso = (seconds) => new Date(Math.min(seconds, 8e12) * 1_000).toISOString();

export const moment = (seconds) => time.moment(iso(seconds));
export const ago = (seconds) => time.ago(iso(seconds));
export const number = (it) => exact.format(it);
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
export const inWords = (amounts) => Object.entries(amounts).map(([unit, it]) => `${number(it)} ${unit}`).join(", ");
export const hint = (...children) => el("p", { class: "hint" }, ...children);

// It can scroll, so the keyboard must reach it.
export const block = (text) => el("pre", { tabindex: 0 }, text);

// The engine's own frames are the same every time, and would bury the app's. Carets point at nothing once lines wrap.
export const traceback = (text) => block(text.replace(ENGINE_FRAMES, "  … in durabridge\n").replace(CARETS, ""));

export function duration(seconds) {
  const [unit, size] = UNITS.find(([unit, size]) => seconds >= (unit === "s" ? 1 : 2 * size)) ?? ["ms", 0.001];
  const amount = seconds / size;
  return `${number(Number(amount.toFixed(amount < 10 && unit !== "ms" ? 1 : 0)))} ${unit}`;
}

export function stateBadge(task) {
  const element = badge();
  showState(element, task.state, task.cancel_requested);
  return element;
}

// On a phone each row becomes a block, whose cells show their headings.
export function table(label, headings, rows) {
  const cell = (content, index) => el("td", { "data-label": headings[index] }, el("div", {}, ...[content].flat()));
  return el(
    "table",
    { "aria-label": label },
    el("thead", {}, el("tr", {}, ...headings.map((it) => el("th", { scope: "col" }, it)))),
    el("tbody", {}, ...rows.map((row) => el("tr", {}, ...row.map(cell)))),
  );
}

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, fact]) => fact);
  return el("dl", { class: "facts" }, ...definitions(given));
}

export function field(label, control, help) {
  control.id = newId();
  return el("div", { class: "field" }, el("label", { for: control.id }, label), control, help && hint(help));
}

// A form whose fields are the query of a page's address, so that Back and a reload keep them.
export function filterForm(page, ...fields) {
  function apply(event) {
    event.preventDefault();
    const query = Object.fromEntries([...new FormData(event.target)].map(([name, it]) => [name, it.trim()]));
    if (location.hash === linkTo(page, query)) dispatchEvent(new Event("hashchange"));
    else location.hash = linkTo(page, query);
  }
  return el("form", { class: "filters", role: "search", onsubmit: apply }, ...fields, el("button", {}, "Search"));
}

export function pager(page, query, nextCursor, label = "Older") {
  const link = (cursor, text, kind) => el("a", { class: kind, href: linkTo(page, { ...query, cursor }) }, text);
  const links = [query.cursor && link(null, "Newest", "button"), nextCursor && link(nextCursor, label, "button older")];
  return el("nav", { class: "pages", "aria-label": "Pages" }, ...links);
}

// A part of a page that is drawn again only when its data changes, so that the focus and a selection stay.
export function slot(draw) {
  const element = el("div", { class: "slot" });
  let drawn;
  function update(data) {
    const key = JSON.stringify(data);
    if (key !== drawn) element.replaceChildren(...[draw(data)].flat().filter(Boolean));
    drawn = key;
  }
  return { element, update };
}

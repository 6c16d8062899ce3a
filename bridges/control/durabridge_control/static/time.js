// Times in the user's own zone. Relative ones keep themselves current.

import { el, setText } from "./dom.js";

const UNITS = { day: 86_400, hour: 3_600, minute: 60 };
const relative = new Intl.RelativeTimeFormat("en");
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });

function distance(seconds) {
  const [unit, size] = Object.entries(UNITS).find(([, size]) => Math.abs(seconds) >= size) ?? ["second", 1];
  return relative.format(Math.round(seconds / size), unit);
}

const WORDINGS = {
  ago: (seconds) => (seconds > -60 ? "just now" : distance(seconds)),
  expiry: (seconds) => (seconds > 0 ? `Expires ${distance(seconds)}` : "Expired"),
  waking: (seconds) => (seconds > 0 ? `Wakes ${distance(seconds)}` : "Due to wake"),
};

function refresh(element) {
  const seconds = (new Date(element.dateTime) - Date.now()) / 1000;
  setText(element, WORDINGS[element.dataset.wording](seconds));
  element.toggleAttribute("data-past", seconds <= 0);
  return element;
}

const time = (at, wording, text) =>
  el("time", { datetime: at, title: full.format(new Date(at)), "data-wording": wording }, text);

export const ago = (at) => refresh(time(at, "ago"));
export const expiry = (at) => refresh(time(at, "expiry"));
export const waking = (at) => refresh(time(at, "waking"));

export function moment(at) {
  const date = new Date(at);
  return time(at, null, (date.toDateString() === new Date().toDateString() ? clock : full).format(date));
}

setInterval(() => document.querySelectorAll("time[data-wording]").forEach(refresh), 1_000);

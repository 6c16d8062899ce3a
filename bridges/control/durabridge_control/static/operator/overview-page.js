// The deployment at a glance: tasks by state, queues, limits and schedules.

import { el, heading, panel, problem, setText } from "../dom.js";
import { poll } from "../pace.js";
import { STATES } from "../states.js";
import { getOverview } from "./api.js";
import { linkTo, taskLink } from "./links.js";
import { counted, duration, hint, moment, number, slot, table } from "./parts.js";

const UNATTENDED_SECONDS = 5;

const warning = (...children) => el("p", { class: "trouble" }, ...children);
const capped = (count, most) => number(count) + (count >= most ? " or more" : "");

export function overviewPage(place, signal) {
  const [states, queues, limits, schedules] = [tiles, queuesPanel, limitsPanel, schedulesPanel].map(slot);
  const refusal = problem();

  async function refresh() {
    const it = await getOverview(signal);
    const isUnattended = (since) => since !== null && it.now - since > UNATTENDED_SECONDS;
    states.update(it.states);
    queues.update([it.queues, it.most_counted]);
    limits.update([it.limits, it.most_counted]);
    schedules.update(it.schedules.map((each) => ({ ...each, isUnattended: isUnattended(each.unattended_since) })));
  }

  poll(signal, refresh, (error) => setText(refusal, error.message));
  const parts = [states, queues, limits, schedules].map((it) => it.element);
  return el("div", { class: "stack" }, heading("Overview"), refusal, ...parts);
}

function tiles(counts) {
  const tile = ([state, label]) =>
    el(
      "a",
      { class: "card", href: linkTo("tasks", { state }), "data-state": counts[state] > 0 && state },
      el("b", {}, number(counts[state])),
      " ",
      el("span", {}, label),
    );
  return el("nav", { class: "tiles", "aria-label": "Tasks by state" }, ...Object.entries(STATES).map(tile));
}

const listPanel = (title, headings, rows, empty, ...more) =>
  panel(title, rows.length ? table(title, headings, rows) : hint(empty), ...more);

function queuesPanel([queues, most]) {
  const tasksOf = ({ name }) => el("a", { href: linkTo("tasks", { name, state: "unfinished" }) }, name);
  const row = (it) => [
    it.name ? [tasksOf(it), `, version ${it.version}`] : `Upkeep: ${it.kind}`,
    capped(it.due, most),
    duration(it.oldest_seconds),
  ];
  return listPanel("Queues", ["Work", "Due", "Longest wait"], queues.map(row), "Nothing waits for a worker.");
}

function limitsPanel([limits, most]) {
  const useOf = (used, allowed, keys) =>
    allowed ? `${number(used)} of ${number(allowed)}${keys > 1 ? ` for each of ${counted(keys, "key")}` : ""}` : "";
  const row = (it) => [
    [it.name, it.paused_until && warning("Paused until ", moment(it.paused_until))],
    useOf(it.held, it.at_once, it.keys),
    useOf(it.started_in_minute, it.per_minute, it.keys),
    capped(it.waiting, most),
  ];
  const isCut = limits.reduce((keys, it) => keys + it.keys, 0) >= most;
  const cut = isCut && hint(`Only the ${number(most)} keys that were used last are counted.`);
  const headings = ["Limit", "Under way", "Last minute", "Tasks in line"];
  return listPanel("Limits", headings, limits.map(row), "No limit is in use.", cut);
}

function schedulesPanel(schedules) {
  const row = (it) => [
    [it.name, hint(`${it.tenant}/${it.actor}`)],
    [el("code", {}, it.cron), hint(it.zone)],
    it.last ? [moment(it.last.tick), hint(`${it.last.outcome} `, it.last.task && taskLink(it.last.task))] : "None yet",
    [
      it.next_tick === null ? "None" : moment(it.next_tick),
      it.isUnattended && warning("No worker has it."),
      it.last?.reason && warning(it.last.reason),
      it.error && warning(it.error),
    ],
  ];
  const headings = ["Schedule", "When", "Last tick", "Next tick"];
  return listPanel("Schedules", headings, schedules.map(row), "No worker has stored a schedule.");
}

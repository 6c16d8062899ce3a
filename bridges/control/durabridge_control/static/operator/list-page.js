// All tenants' tasks, a page at a time. It is read once, since that scans an index of every task.

import { attempt } from "../attempt.js";
import { el, emptyState, heading, problem } from "../dom.js";
import { STATES } from "../states.js";
import { getUsage, listTasks } from "./api.js";
import { ago, field, filterForm, hint, inWords, pager, stateBadge, table } from "./parts.js";

const PAGE_SIZE = 50;

export function listPage({ query }, signal) {
  const results = el("div");
  const usage = el("div");
  const refusal = problem();

  async function load() {
    const { tasks, next_cursor: next } = await listTasks({ ...query, limit: PAGE_SIZE }, signal);
    const isCutShort = next && tasks.length < PAGE_SIZE;
    const rows = table("Tasks", ["Task", "State", "Owner", "Status", "Changed"], tasks.map(row));
    const none = isCutShort ? "No match among the tasks searched so far" : "No task matches";
    results.append(
      tasks.length ? el("div", { class: "card panel" }, rows) : emptyState(none),
      pager("tasks", query, next, isCutShort ? "Search older tasks" : "Older"),
    );
    if (query.tenant) usage.append(usageNote(query.tenant, await getUsage(query.tenant, signal)));
  }

  attempt(refusal, load);
  return el("div", { class: "stack" }, heading("Tasks"), filters(query), refusal, results, usage);
}

function filters(query) {
  const input = (name) => el("input", { name, value: query[name], autocomplete: "off" });
  const option = ([value, label]) => el("option", { value, selected: value === query.state }, label);
  const states = Object.entries({ "": "Any", unfinished: "Unfinished", ...STATES }).map(option);
  return filterForm(
    "tasks",
    field("Id or title", input("search")),
    field("State", el("select", { name: "state" }, ...states)),
    field("Name", input("name")),
    field("Tenant", input("tenant")),
    field("Owner", input("owner")),
  );
}

function row(task) {
  const link = el("a", { href: `#/tasks/${task.id}` }, el("b", {}, task.title || task.name));
  const notes = [
    task.questions.length > 0 && `Asks ${task.questions.join(", ")}`,
    task.limits.length > 0 && `Waits for the limit ${task.limits.join(", ")}`,
    task.signals.length > 0 && `Awaits ${task.signals.join(", ")}`,
    task.ending_as && `Will end ${task.ending_as}`,
    task.text,
  ];
  return [
    [link, hint(el("code", {}, task.id.slice(-8)), task.title && ` ${task.name}`)],
    stateBadge(task),
    [task.actor, hint(task.tenant)],
    notes.filter(Boolean).join(". ").slice(0, 200),
    ago(task.updated_at),
  ];
}

function usageNote(tenant, periods) {
  const used = periods.map((it) => `this ${it.per} ${inWords(it.used) || "nothing"}`);
  return hint(`${tenant} has used ${used.join("; ")}.`);
}

// What operators have done and looked at, and the export of approvals.

import { attempt } from "../attempt.js";
import { button, el, emptyState, heading, problem } from "../dom.js";
import { save } from "../parts.js";
import { exportApprovals, listAudit } from "./api.js";
import { askWhy } from "./dialog.js";
import { taskLink } from "./links.js";
import { field, filterForm, hint, moment, pager, table } from "./parts.js";

const DEEDS = {
  values: "Look at values",
  export: "Export approvals",
  cancel: "Cancel",
  resume: "Resume",
  done: "Resolve as done",
  failed: "Resolve as failed",
  retry: "Retry",
  prune: "Prune",
  erase: "Erase",
};
const OUTCOMES = { refused: "Refused", unknown: "Outcome not recorded" };

export function auditPage({ query }, signal) {
  const results = el("div");
  const refusal = problem();

  async function load() {
    const { entries, next_cursor: next } = await listAudit(query, signal);
    const rows = table("Audit log", ["What", "When", "Who", "Task", "Reason"], entries.map(row));
    const empty = emptyState("No entries", "Each change by an operator, and each look at values, appears here.");
    const found = entries.length ? el("div", { class: "card panel" }, rows) : empty;
    results.replaceChildren(found, pager("audit", query, next));
  }

  const reload = () => attempt(refusal, load);
  reload();
  return el(
    "div",
    { class: "stack" },
    el("div", { class: "title" }, heading("Audit log"), button("Export approvals", () => askForExport(reload))),
    filterForm("audit", field("Task id", el("input", { name: "task", value: query.task, autocomplete: "off" }))),
    refusal,
    results,
  );
}

const row = (it) => [
  [el("b", {}, DEEDS[it.what]), it.detail && hint(it.detail), el("p", { class: "trouble" }, OUTCOMES[it.outcome])],
  moment(it.at),
  [it.by, hint(it.via === "api" ? "through the API" : "by a command")],
  it.task && taskLink(it.task),
  it.reason,
];

function askForExport(then) {
  async function send(fields) {
    const given = Object.entries(fields).map(([name, it]) => [name, it.trim() || null]);
    const file = await exportApprovals(Object.fromEntries(given));
    save(file, "approvals.csv");
    then();
  }

  askWhy(
    { title: "Export approvals", confirm: "Download CSV", send },
    el("p", { class: "muted" }, "Who asked, what was shown, who decided, when and why. Days are in UTC."),
    field("Tenant", el("input", { name: "tenant", placeholder: "All tenants", autocomplete: "off" })),
    field("Asked on or after", el("input", { name: "since", type: "date" })),
    field("Asked before", el("input", { name: "until", type: "date" })),
  );
}

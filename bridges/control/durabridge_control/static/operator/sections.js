// The panels of a task's page, but for its steps. Each gives nothing if it has nothing to show.

import { button, el, panel } from "../dom.js";
import { pretty } from "../json.js";
import { hasEnded, STATES } from "../states.js";
import { linkTo, taskLink } from "./links.js";
import { block, capitalized, counted, facts, hint, inWords, moment, number, table, traceback } from "./parts.js";

const MOST_ROWS = 200;

// What each kind of wait is for, and what its time means.
const WAITS = {
  question: (it) => [`${it.who.join(" or ")} to answer: ${it.text}`, "Times out"],
  "sign-in": (it) => [`${it.who.join(" or ")} to sign in: ${it.text}`, "Times out"],
  approval: (it) => [`${it.who.join(" or ")} to approve or deny: ${it.text}`, "Times out"],
  signal: (it) => [`The signal ${it.name}, which the app sends.`, "Times out"],
  child: (it) => [`The child ${it.name}, which is ${STATES[it.text]?.toLowerCase() ?? "not created yet"}.`],
  limit: (it) => [`A permit from the limit ${it.name}.`],
  turn: (it) => [`Its turn. ${it.text}`],
  timer: (it) => [`The timer ${it.name}.`, "Ends"],
  retry: (it) => [`A retry of ${it.name}. The last try: ${it.text}`, "Next try"],
  poll: (it) => [`The poll ${it.name}, which has found nothing yet.`, "Next look"],
  budget: () => ["Room in a budget.", "Since"],
  run: () => ["The worker that is running it."],
  takeover: (it, task) => [`A worker that has version ${task.version} of ${task.name}, to take over.`, "Since"],
  worker: (it, task) => [`A worker that has version ${task.version} of ${task.name}.`, "Due since"],
  operator: ({ name }) => {
    if (!name) return ["An operator. It is blocked."];
    if (name.startsWith("undo:")) return [`An operator, since ${name} failed.`];
    return [`An operator, to find out whether the action ${name} took effect.`];
  },
};

const DEEDS = {
  cancel: () => "canceled it.",
  resume: () => "resumed it.",
  retry: () => "retried it.",
  done: (it) => `resolved ${it.action} as done${it.value ? `, with ${it.value}` : "."}`,
  failed: (it) => `resolved ${it.action} as failed: ${it.reason}`,
};

const cutNote = (all, which) =>
  all.length > MOST_ROWS && hint(`These are the ${which} ${MOST_ROWS} of ${number(all.length)}.`);

function tablePanel(title, headings, all, row) {
  const rows = all.slice(0, MOST_ROWS).map(row);
  return all.length > 0 && panel(title, table(title, headings, rows), cutNote(all, "first"));
}

export function waitsPanel(waits, task, resolve) {
  function item(wait) {
    const [text, meaning] = WAITS[wait.kind](wait, task);
    const when = meaning && wait.at && hint(`${meaning} `, moment(wait.at));
    const label = wait.name ? "Resolve" : "Resume";
    const remedy = wait.kind === "operator" && button(label, () => resolve(wait.name), "primary");
    return el("li", {}, el("div", {}, el("p", {}, text), when), wait.child && taskLink(wait.child), remedy);
  }
  const items = waits.slice(0, MOST_ROWS).map(item);
  return waits.length > 0 && panel("Waits for", el("ul", { class: "waits" }, ...items), cutNote(waits, "first"));
}

export const problemPanel = (text) => text && panel("Problem", traceback(text), hint("Clients never see this."));
export const failurePanel = (text) => text && panel("Failure", traceback(text), hint('Clients see "Internal error".'));
export const argumentsPanel = (text) => text && panel("Arguments", block(text));

export function childrenPanel(steps) {
  const row = (it) => [it.name, taskLink(it.child), capitalized(it.outcome)];
  return tablePanel("Children", ["Call", "Task", "Outcome"], steps, row);
}

export function approvalsPanel(approvals) {
  const row = (it) => [
    [it.prompt ?? it.id, it.details && block(pretty(it.details))],
    [it.requester, it.asked_at && hint(moment(it.asked_at))],
    [
      capitalized(it.outcome) + (it.by ? ` by ${it.by}` : ""),
      it.closed_at && hint(moment(it.closed_at)),
      it.outcome === "open" && it.approvers && hint(`for ${it.approvers.join(" or ")}`),
      it.reason && el("p", {}, it.reason),
    ],
  ];
  return tablePanel("Approvals", ["Asked", "By", "Outcome"], approvals, row);
}

export function webhooksPanel(webhooks) {
  const row = (it) => [
    it.destination,
    `${number(it.delivered)} delivered, ${number(it.pending)} pending, ${number(it.given_up)} given up on`,
    [it.last_error ?? it.last_refusal, it.failed_at && hint(moment(it.failed_at))],
  ];
  return tablePanel("Webhooks", ["To", "Events", "Last error"], webhooks, row);
}

export function aboutPanel(task) {
  const ownersTasks = linkTo("tasks", { tenant: task.tenant, owner: task.actor });
  const about = facts({
    Id: el("code", {}, task.id),
    Name: `${task.name}, version ${task.version}`,
    Owner: el("a", { href: ownersTasks }, `${task.tenant}/${task.actor}`),
    Status: task.text,
    "Will end": task.ending_as,
    Parent: task.parent && taskLink(task.parent),
    "Retry of": task.retry_of && taskLink(task.retry_of),
    "Retried as": task.retried_as && taskLink(task.retried_as),
    Schedule: task.tick?.schedule,
    Created: moment(task.created_at),
    Deadline: task.deadline && !hasEnded(task.state) && moment(task.deadline),
    Runs: number(task.runs) + (task.crashes ? `, and ${task.crashes} in a row died` : ""),
    "Audit log": el("a", { href: linkTo("audit", { task: task.id }) }, "What operators did and saw"),
  });
  return panel("About", about);
}

export function usagePanel({ total, own, budgets }, id) {
  function whose({ period, holder }) {
    if (period) return `The tenant's budget for ${period}`;
    return holder === id ? "Its budget" : `The budget of task ${holder.slice(-8)}`;
  }
  const standing = (it) => `${inWords(it.most)}, with ${inWords(it.used) || "nothing"} used`;
  const used = {
    Used: inWords(total),
    "Without its children": inWords(own) !== inWords(total) && (inWords(own) || "Nothing"),
    ...Object.fromEntries(budgets.map((it) => [whose(it), standing(it)])),
  };
  return Object.values(used).some(Boolean) && panel("Usage", facts(used));
}

export function eventsPanel(timeline, interventions) {
  const deed = (it) => ({ at: it.at, what: "operator", text: `${it.by} ${DEEDS[it.kind](it)}` });
  const all = [...timeline, ...interventions.map(deed)].sort((one, other) => one.at - other.at);
  const item = ({ at, what, text, events }) =>
    el(
      "li",
      { "data-state": what in STATES && what },
      el("div", {}, el("b", {}, STATES[what] ?? capitalized(what)), moment(at)),
      el("p", {}, text, events > 1 && ` (the last of ${counted(events, "update")})`),
    );
  return panel("Events", cutNote(all, "last"), el("ol", { class: "timeline" }, ...all.slice(-MOST_ROWS).map(item)));
}

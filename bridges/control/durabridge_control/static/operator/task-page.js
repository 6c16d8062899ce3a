// One task: why it waits or failed, its steps, and what an operator can do about it.

import { button, el, emptyState, heading, setText } from "../dom.js";
import { pause, poll } from "../pace.js";
import { badge, hasEnded, showState } from "../states.js";
import { getReport } from "./api.js";
import * as deeds from "./deeds.js";
import { linkTo } from "./links.js";
import { moment, slot } from "./parts.js";
import * as sections from "./sections.js";
import { stepsPanel } from "./steps.js";

// A large task is slow to read, and must not keep the server busy.
const REST_FACTOR = 10;

export function taskPage({ id }, signal) {
  const title = heading("Task");
  const state = badge();
  const view = { open: new Set() };
  let following = null;
  let task = null;
  let withoutValues = null;

  const resolve = (action) => deeds.resolve(task, action, follow);
  const reveal = button("Show values", () => deeds.showValues(task, showValues));
  const retry = button("Retry", () => deeds.retry(task), "primary");
  const cancel = button("Cancel task", () => deeds.cancel(task, follow), "danger");
  const buttons = el("div", { class: "deeds", hidden: true }, reveal, retry, cancel);
  const notice = el("div", { class: "card status-text file", "data-state": "input_required", hidden: true });

  // Each is what a panel needs of the report, and how that is drawn.
  const left = [
    [(it) => it.waits.map(withoutLease), (waits) => sections.waitsPanel(waits, task, resolve)],
    [(it) => it.problem, sections.problemPanel],
    [(it) => it.failure, sections.failurePanel],
    [(it) => it.arguments, sections.argumentsPanel],
    [(it) => [withoutLease(it.task), it.steps, it.timeline], (parts) => stepsPanel(...parts, view)],
    [(it) => it.steps.filter((step) => step.child), sections.childrenPanel],
    [(it) => it.approvals, sections.approvalsPanel],
    [(it) => it.webhooks, sections.webhooksPanel],
  ].map(panelOf);
  const right = [
    [(it) => withoutLease(it.task), sections.aboutPanel],
    [(it) => it.usage, (usage) => sections.usagePanel(usage, task.id)],
    [(it) => [it.timeline, it.interventions], (both) => sections.eventsPanel(...both)],
  ].map(panelOf);
  const column = (panels) => el("div", { class: "stack" }, ...panels.map((it) => it.element));
  const body = el("div", { class: "columns" }, column(left), column(right));

  function show(report, hasValues = false) {
    task = report.task;
    setText(title, task.title || task.name);
    showState(state, task.state, task.cancel_requested);
    buttons.hidden = false;
    notice.hidden = !hasValues;
    reveal.hidden = hasValues;
    retry.hidden = !["failed", "rejected", "canceled"].includes(task.state) || Boolean(task.parent || task.retried_as);
    cancel.hidden = hasEnded(task.state) || task.cancel_requested;
    for (const panel of [...left, ...right]) panel.show(report);
  }

  // Each look is recorded, so the values are not read again and again.
  function showValues(report) {
    following.abort();
    show(report, true);
    const text = el("span", {}, "These are its values as of ", moment(report.now), ". Your look was recorded.");
    notice.replaceChildren(text, button("Hide values", follow));
  }

  function follow() {
    following?.abort();
    if (withoutValues) show(withoutValues);
    const own = (following = new AbortController());
    const over = AbortSignal.any([signal, own.signal]);
    async function refresh() {
      const began = performance.now();
      withoutValues = await getReport(task?.id ?? id, over);
      show(withoutValues);
      if (hasEnded(task.state)) own.abort();
      await pause(over, REST_FACTOR * (performance.now() - began));
    }
    poll(over, refresh, (error) => {
      own.abort();
      buttons.hidden = notice.hidden = true;
      const log = el("a", { href: linkTo("audit", { task: id }) }, "Look for it in the audit log");
      body.replaceWith(emptyState(error.message, log));
    });
  }

  follow();
  return el("div", { class: "stack" }, el("div", { class: "title" }, title, state, buttons), notice, body);
}

// A lease is renewed every few seconds. Its time is left out, so that each renewal does not redraw the panel.
const withoutLease = (it) => ({ ...it, [it.kind === "run" ? "at" : "due_at"]: null });

function panelOf([pick, draw]) {
  const { element, update } = slot(draw);
  return { element, show: (report) => update(pick(report)) };
}

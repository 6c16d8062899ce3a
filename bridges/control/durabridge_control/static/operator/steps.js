// A task's steps as bars along its life, with a bar for each try. The first row has the task's own states.

import { button, el, panel } from "../dom.js";
import { hasEnded, STATES } from "../states.js";
import { taskLink } from "./links.js";
import { block, counted, duration, hint, inWords, moment, number, traceback } from "./parts.js";

const FEW = 10;
const AT_A_TIME = 100;

// As the state whose colour each outcome has.
const TONES = {
  done: "completed",
  approved: "completed",
  failed: "failed",
  "in doubt": "blocked",
  "timed out": "failed",
  denied: "failed",
  retrying: "input_required",
  "in flight": "running",
  waiting: "sleeping",
};

const isTroubled = (step) => step.attempts > 1 || TONES[step.outcome] !== "completed";

// `view` keeps what the operator has unfolded, for when this is drawn again.
export function stepsPanel(task, steps, timeline, view) {
  const start = task.created_at;
  const ends = steps.flatMap((step) => step.spans.map(([began, took]) => began + took));
  const end = ends.reduce((latest, it) => Math.max(latest, it), task.updated_at);
  const bar = barsBetween(start, end);
  const list = el("ol", { class: "steps", "aria-label": "Steps" });
  const more = button("", () => draw(view.count + AT_A_TIME));
  const only = el("input", { type: "checkbox", checked: view.isNarrowed, onchange: () => draw(AT_A_TIME) });

  function draw(count) {
    Object.assign(view, { count, isNarrowed: only.checked });
    const chosen = only.checked ? steps.filter(isTroubled) : steps;
    const rows = chosen.slice(0, count).map((step) => stepRow(step, bar, start, view.open));
    list.replaceChildren(statesRow(task, timeline, bar, end), ...rows);
    more.hidden = chosen.length <= count;
    more.textContent = `Show more of ${number(chosen.length)} steps`;
  }

  draw(view.count ?? AT_A_TIME);
  const filter = el("label", { class: "choice" }, only, "Only those with trouble or several tries");
  const unrecorded = task.leased && hint("A step appears once a try of it has ended.");
  return panel("Steps", steps.length > FEW && filter, list, more, unrecorded);
}

function barsBetween(start, end) {
  const percent = (seconds) => `${(100 * seconds) / Math.max(end - start, 0.001)}%`;
  return (began, took, state, title) => {
    const bar = el("span", { "data-state": state, title: `${title}: ${duration(took)}` });
    bar.style.setProperty("--from", percent(Math.max(0, began - start)));
    bar.style.setProperty("--length", percent(took));
    return bar;
  };
}

const row = (name, bars, summary, ...below) =>
  el(
    "li",
    {},
    el("div", { class: "name" }, ...name),
    el("div", { class: "track" }, ...bars),
    el("div", { class: "took" }, summary),
    ...below,
  );

function statesRow(task, timeline, bar, end) {
  const changes = timeline.filter((it) => it.what in STATES && !hasEnded(it.what));
  const bars = changes.map(({ at, what }, index) => bar(at, (changes[index + 1]?.at ?? end) - at, what, STATES[what]));
  const name = hasEnded(task.state) ? "The whole task" : "Up to its last change";
  return row([el("b", {}, name)], bars, duration(end - task.created_at));
}

function stepRow(step, bar, start, open) {
  // A retry keeps steps that ran before it began. Times are rounded to a millisecond.
  const spans = step.spans.filter(([began]) => began > start - 0.001);
  const tone = TONES[step.outcome];
  const earlier = step.kind === "poll" ? "sleeping" : "failed";
  const bars = spans.map(([began, took], index) => {
    const triesAfter = spans.length - 1 - index;
    return bar(began, took, triesAfter ? earlier : tone, `Try ${Math.max(1, step.attempts - triesAfter)}`);
  });
  const outcome = el("span", { class: "outcome-word", "data-state": tone }, step.outcome);
  const notes = [
    step.attempts > 1 && triesOf(step),
    step.spans.length > spans.length && "Kept from the task that this one retries.",
    step.child && el("span", {}, "Child ", taskLink(step.child), "."),
    step.until && el("span", {}, "Until ", moment(step.until), "."),
    step.by && `By ${step.by}.`,
    step.idempotency_key && el("span", {}, "Idempotency key ", el("code", {}, step.idempotency_key), "."),
    inWords(step.used) && `Used ${inWords(step.used)}.`,
  ].filter(Boolean);
  return row(
    [el("b", {}, step.name), hint(`${step.kind}, `, outcome)],
    bars,
    step.spans.length > 0 && duration(step.spans.at(-1)[1]),
    notes.length > 0 && hint(...notes.flatMap((it) => [it, " "])),
    step.error && errorOf(step, open),
    step.value && block(step.value),
  );
}

function triesOf({ attempts, spans }) {
  const times = spans.map(([, took]) => duration(took)).join(", ");
  const which = spans.length < attempts ? `, the last ${spans.length}` : "";
  return counted(attempts, "try", "tries") + (times ? `${which}: ${times}.` : ".");
}

function errorOf({ name, error, traceback: text }, open) {
  const ontoggle = ({ target }) => (target.open ? open.add(name) : open.delete(name));
  return el("details", { open: open.has(name), ontoggle }, el("summary", {}, error), traceback(text || error));
}

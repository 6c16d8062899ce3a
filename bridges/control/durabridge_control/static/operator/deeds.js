// What an operator can do to a task. Each opens a dialog, and calls `then` once it is done.

import { ApiError } from "../api.js";
import { attempt } from "../attempt.js";
import { el, problem } from "../dom.js";
import { parse } from "../json.js";
import * as api from "./api.js";
import { askWhy, choice } from "./dialog.js";
import { taskLink } from "./links.js";
import { counted, field } from "./parts.js";

const note = (...children) => el("p", { class: "muted" }, ...children);

export function showValues(task, then) {
  const send = async (body) => then(await api.getValues(task.id, body));
  const warning = note("Arguments, results, answers and messages may hold personal data. Secrets stay masked.");
  askWhy({ title: "Show this task's values?", confirm: "Show values", send }, warning);
}

export function cancel(task, then) {
  const send = (body) => api.cancel(task.id, body).then(then);
  const effect = note("It ends once its steps have returned, and its actions are settled and undone.");
  askWhy({ title: "Cancel this task?", confirm: "Cancel it", kind: "danger", send }, effect);
}

// `action` is the action in doubt or the undo that failed. With none, the task can only be resumed.
export function resolve(task, action, then) {
  const option = (value, label, help) => choice("radio", "outcome", value, label, help);
  const result = field("Its result, as JSON", el("textarea", { name: "result", class: "json", placeholder: "null" }));
  const forAction = () => [
    option("done", "It took effect", "The task goes on with the result that you give."),
    option("failed", "It took no effect, and no longer can", "The action fails, with your reason as its message."),
    option("resume", "Try again", "Asks its reconcile again, or goes on with code that was restored."),
  ];
  const forUndo = () => [option("done", "I undid it by hand"), option("resume", "Try the undo again")];
  const isUndo = action?.startsWith("undo:");
  const onchange = ({ target }) => (result.hidden = isUndo || target.value !== "done");
  const options = el("fieldset", { "aria-label": "Outcome", onchange }, ...(isUndo ? forUndo() : forAction()));
  result.hidden = true;

  async function send({ outcome = "resume", reason, result }) {
    const verdict = outcome === "resume" ? {} : { action, result: outcome === "done" ? resultIn(result) : null };
    await api.resolve(task.id, { outcome, reason, ...verdict });
    then();
  }

  if (action) askWhy({ title: `Resolve ${action}`, confirm: "Resolve", send }, options, result);
  else askWhy({ title: "Resume this task?", confirm: "Resume", send }, note("Put its problem right first."));
}

function resultIn(text) {
  try {
    return parse(text.trim() || "null");
  } catch {
    throw new ApiError(400, `The result is not JSON. Text needs quotes: ${JSON.stringify(text.trim())}`);
  }
}

export function retry(task) {
  const children = [
    ["block", "Blocks the retry"],
    ["keep", "Gives its old result"],
    ["start", "Starts again, with its actions"],
  ].map(([value, label]) => el("option", { value }, label));
  const options = el(
    "fieldset",
    { class: "stack", "aria-label": "Options", onchange: foresee },
    choice("checkbox", "keep_failures", "true", "Keep the failures that it went on without", "--keep-failures"),
    choice("checkbox", "keep_done", "true", "Go on though it did actions after its failure", "--keep-done"),
    field("A child with a done action and new arguments", el("select", { name: "changed_children" }, ...children)),
    field("Version", el("input", { name: "version", placeholder: task.version, autocomplete: "off" })),
  );
  const forecast = el("p", { class: "forecast", role: "status" });
  const refusal = problem();
  let looking = null;

  const choicesIn = ({ reason, version, ...others }) => ({ ...others, version: version.trim() || null });

  function foresee() {
    looking?.abort();
    looking = new AbortController();
    forecast.replaceChildren();
    const choices = choicesIn(Object.fromEntries(new FormData(options.form)));
    const show = (it) => forecast.replaceChildren(el("span", {}, ...forecastOf(it)));
    attempt(refusal, () => api.forecastRetry(task.id, choices, looking.signal).then(show));
  }

  async function send(fields) {
    const retried = await api.retry(task.id, { ...choicesIn(fields), reason: fields.reason });
    location.hash = `#/tasks/${retried.retry}`;
  }

  askWhy({ title: "Retry this task?", confirm: "Retry it", send }, forecast, refusal, options);
  foresee();
}

function forecastOf(it) {
  if (!it.is_new) return ["It was already retried as ", taskLink(it.retry), "."];
  const start = it.goes_on_from ? `from ${it.goes_on_from}` : "after them";
  return [
    `A new task keeps ${counted(it.kept, "step")}, and goes on ${start}.`,
    it.kept_failures > 0 && ` It keeps ${counted(it.kept_failures, "failure")}.`,
    it.undone.length > 0 && ` Undone, and so dispatched again: ${it.undone.join(", ")}.`,
  ];
}

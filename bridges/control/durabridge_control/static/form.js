// A form made from a JSON Schema, for an answer or for a task's arguments.
//
//   const form = schemaForm(schema, { draftKey: ["start", name], label: "Arguments", fileControl });
//   page.append(form.element);    // inside a `scriptedForm` of the caller's, which has the buttons
//   const value = form.read();    // undefined if a field is wrong, which the form has then shown and focused
//   form.showProblems(problems);  // the `problems` of a 400, each a { path, message }, at their fields
//   form.clearDraft();            // once the value has been taken
//
// Labels, hints and first values come from the schema's titles, descriptions and defaults. Send the value with
// JSON.stringify, which keeps the digits of its numbers. Every option may be left out:
//
// - `draftKey` is any JSON. What is typed is kept under it for the user who is signed in, except for secrets and files.
// - `label` names the value as a whole.
// - `fileControl(schema)` makes the control for each `File`, as { input, hint, read }: see controls.js. Whatever its
//   `read()` gives is put into the value, so it may be an upload's id, or a File for the caller to upload.

import { Typed } from "./controls.js";
import { button, el, setText } from "./dom.js";
import { draftAt } from "./drafts.js";
import { fieldFor, jsonField } from "./fields.js";
import { firstLoss, pretty } from "./json.js";
import { holds, isFile, isSecret, simplify } from "./schema.js";

export function schemaForm(schema, { draftKey, label = "Answer", fileControl } = {}) {
  const draft = draftAt(draftKey);
  const asFields = (initial) => fieldFor(schema, { root: schema, fileControl, label, initial });
  const asJson = (initial) => jsonField(label, initial);
  const saved = draft.read();
  let isJson = saved?.isJson ?? false;
  let shown = (isJson ? asJson : asFields)(saved?.typed);

  const toggle = button("", () => (isJson ? backToFields() : editAsJson()), "link");
  const shape = el("details", {}, el("summary", {}, "Schema"), el("pre", { tabindex: 0 }, pretty(schema)));
  // As JSON a secret would be in plain sight, and a file could not be written at all.
  const hasNoJson = holds(schema, schema, (it) => isSecret(it) || (fileControl && isFile(it)));
  const { type, choices } = simplify(schema, schema);
  const isOneChoice = type === "boolean" || Boolean(choices);
  const canToggle = isJson || !(hasNoJson || isOneChoice || shown.isJson || shown.isEmpty);
  const onkeyup = ({ target }) => target.type === "date" && edited(); // a half-typed date sends no `input`
  const element = el("div", { class: "answer", oninput: edited, onkeyup }, shown.element, shape, canToggle && toggle);

  function edited() {
    draft.write({ isJson, typed: shown.gather((leaf) => leaf.typed()) });
    update();
  }

  function update() {
    shape.hidden = !shown.element.querySelector(".json");
    setText(toggle, isJson ? "Back to the form" : "Edit as JSON");
  }

  function swap(next) {
    shown.element.replaceWith(next.element);
    shown = next;
    isJson = !isJson;
    edited();
  }

  function editAsJson() {
    const { value, faults } = readAll({ mayBeBlank: true });
    if (!faults.length) swap(asJson(value));
  }

  function backToFields() {
    const { value, faults } = readAll({ mayBeBlank: true });
    if (faults.length) return;
    const fields = asFields(value);
    const lost = firstLoss(value, fields.gather(readOrAsTyped));
    if (!lost) return swap(fields);
    const what = lost.length ? `what is at ${lost.join(".")}` : "this value";
    point([[shown, `The form cannot show ${what}. Change it, or send it as JSON.`]]);
  }

  function readAll(options) {
    const faults = [];
    const value = shown.gather((leaf) => {
      try {
        return leaf.read(options);
      } catch (error) {
        if (!(error instanceof SyntaxError)) throw error;
        faults.push([leaf, `${leaf.label} ${error.message}`]);
      }
    });
    point(faults);
    return { value, faults };
  }

  // Shows each text at its field, in place of all earlier ones, and takes the user to the first on the page.
  function point(faults, { isQuiet = false } = {}) {
    for (const it of element.querySelectorAll(".fault")) it.dispatchEvent(new Event("clear"));
    for (const [field, text] of faults) field.refuse(text);
    if (!isQuiet) element.querySelector(".fault:not(:empty)")?.dispatchEvent(new Event("visit"));
  }

  update();
  return {
    element,
    clearDraft: draft.clear,
    read() {
      const { value, faults } = readAll();
      return faults.length ? undefined : (value ?? null);
    },
    // With `isQuiet`, the focus stays where it is.
    showProblems: (problems, options) => point(problems.map((it) => placed(it, shown)), options),
  };
}

function readOrAsTyped(leaf) {
  try {
    return leaf.read({ mayBeBlank: true });
  } catch {
    return Typed.textOf(leaf.typed());
  }
}

// The innermost field on a problem's path, and the problem as a sentence about that field.
function placed({ path, message }, field) {
  const inner = path.length > 0 && field.child?.(path[0]);
  if (inner) return placed({ path: path.slice(1), message }, inner);
  const subject = path.length ? `${field.label} at ${path.join(".")}` : field.label;
  const predicate = message === "Field required" ? "is required" : message.match(/^\w+(?: input)? (should .*)/s)?.[1];
  if (predicate) return [field, `${subject} ${predicate.replace(" after validation", "")}.`];
  return [field, field.isWhole && !path.length ? message : `${subject}: ${message}`];
}

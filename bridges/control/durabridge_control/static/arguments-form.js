// The form that starts a task, on its own page or at the foot of a chat.

import { ApiError, uploadFile } from "./api.js";
import { Starter } from "./catalogue.js";
import { el, problem, scriptedForm, setText } from "./dom.js";
import { schemaForm } from "./form.js";
import { isObject, parse } from "./json.js";

const FILE_ID_HINT = "The id of an uploaded file.";

// That description is for clients that upload a file themselves.
const forPeople = (schema) =>
  parse(JSON.stringify(schema, (key, it) => (key === "description" && it === FILE_ID_HINT ? undefined : it)));

function fileControl() {
  const input = el("input", { type: "file" });
  return { input, read: () => input.files[0] };
}

// The value with the id of an upload in place of each file. A file that is sent again gets the same id.
async function uploaded(value) {
  if (value instanceof File) return (await uploadFile(value)).id;
  if (!Array.isArray(value) && !isObject(value)) return value;
  const entries = [];
  for (const [name, item] of Object.entries(value)) entries.push([name, await uploaded(item)]);
  return Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries);
}

// `layout(fields, submit, refusal)` gives the form's children. `request(values)` gives what to start, or nothing to
// start nothing. `onStarted(task)` is called once for each task.
export function argumentsForm(schema, { draftKey, action, layout, request, onStarted }) {
  const fields = schemaForm(forPeople(schema), { draftKey, label: "Arguments", fileControl });
  const submit = el("button", { class: "primary" }, action);
  const refusal = problem();
  const starter = new Starter();

  async function onsubmit() {
    if (submit.ariaDisabled) return;
    setText(refusal, "");
    const values = fields.read();
    const wanted = values !== undefined && request(values);
    if (!wanted) return;
    submit.ariaDisabled = "true"; // `disabled` would drop the focus
    try {
      const task = await starter.start(await uploaded(wanted));
      fields.clearDraft();
      onStarted(task, wanted);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.body.problems) fields.showProblems(error.body.problems);
      else setText(refusal, error.message);
    } finally {
      submit.ariaDisabled = null;
    }
  }

  return scriptedForm({ onsubmit }, ...layout(fields.element, submit, refusal));
}

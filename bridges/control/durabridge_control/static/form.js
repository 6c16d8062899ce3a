// The form for an answer: its fields, or a JSON box for what they cannot say.

import { button, el } from "./dom.js";
import { fieldFor, Invalid, jsonField } from "./fields.js";
import { pretty } from "./json.js";

export function answerForm(schema) {
  const fields = fieldFor(schema, schema, {});
  const toggle = button("Edit as JSON", swap, "link");
  const shape = el("details", {}, el("summary", {}, "Schema"), el("pre", { tabindex: 0 }, pretty(schema)));
  let shown = fields;
  let box = null;
  let copied;
  shape.hidden = !fields.isJson;

  function swap() {
    const value = valueIfValid(fields);
    // The box keeps what was typed in it, until the fields say something new.
    if (!box || (value !== undefined && pretty(value) !== copied)) [box, copied] = [jsonField(value), pretty(value)];
    const next = shown === fields ? box : fields;
    shown.element.replaceWith(next.element);
    shown = next;
    shape.hidden = shown === fields;
    toggle.textContent = shown === fields ? "Edit as JSON" : "Back to the form";
  }

  const element = el("div", { class: "answer" }, fields.element, shape, !fields.isJson && toggle);
  return { element, read: () => shown.read() };
}

function valueIfValid(field) {
  try {
    return field.read();
  } catch (error) {
    if (error instanceof Invalid) return undefined;
    throw error;
  }
}

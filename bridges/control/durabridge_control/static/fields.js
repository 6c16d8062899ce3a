// Turns a schema into labelled fields. Each has an `element`, and `read()` gives its value, or undefined to omit it.

import { controlFor, jsonBox } from "./controls.js";
import { el, newId } from "./dom.js";
import { simplify } from "./schema.js";

const MAX_DEPTH = 6;

export class Invalid extends Error {
  #input;

  constructor(message, input) {
    super(message);
    this.#input = input;
  }

  // Marks the field until it is edited, and has the browser take the user there.
  point() {
    const control = this.#input.querySelector("input") ?? this.#input;
    const mark = (message) => {
      control.setCustomValidity(message);
      this.#input.ariaInvalid = message ? "true" : null;
    };
    mark(this.message);
    control.reportValidity();
    this.#input.addEventListener("input", () => mark(""), { once: true });
  }
}

export function fieldFor(given, root, { name, isRequired = true, initial, depth = 0 }) {
  const schema = simplify(given, root);
  const start = initial === undefined ? schema.default : initial;
  // A field that was left out would take its default, which is not what someone who emptied it meant.
  const blank = schema.nullable && (isRequired || start != null) ? null : undefined;
  const about = {
    label: depth ? labelOf(name, given) : "Answer",
    description: schema.description,
    isOptional: !isRequired || Boolean(schema.nullable),
    blank,
  };
  if (Object.keys(schema.properties ?? {}).length && depth < MAX_DEPTH) return group(schema, root, about, start, depth);
  // An emptied text that may not be null is the empty text.
  if (schema.type === "string" && !schema.choices && !schema.nullable && start) about.blank = "";
  const control = controlFor(schema, start, { ...about, isAlone: !depth });
  return { ...labelled(control, about), isJson: control.input.matches(".json") };
}

export const jsonField = (initial) => labelled(jsonBox({}, initial), { label: "Answer" });

// A referenced schema's title names its type and not the field, so only the field's own is used.
const labelOf = (name, schema) => schema.title ?? name.replaceAll("_", " ").replace(/^./, (it) => it.toUpperCase());

const caption = ({ label, isOptional }) =>
  isOptional ? [`${label} `, el("span", { class: "muted" }, "optional")] : [label];

function labelled({ input, hint, read }, about) {
  const help = [about.description, hint].filter(Boolean).join(" ");
  const note = help && el("p", { id: newId(), class: "hint" }, help);
  input.id = newId();
  const label = el("label", { id: newId(), for: input.id }, ...caption(about));
  input.setAttribute("aria-labelledby", label.id);
  if (note) input.setAttribute("aria-describedby", note.id);

  function refuse(complaint) {
    throw new Invalid(`${about.label} ${complaint}`, input);
  }

  return {
    element: el("div", { class: "field" }, label, input, note),
    read() {
      let value;
      try {
        value = read();
      } catch (error) {
        refuse(error.message);
      }
      if (value === undefined && !about.isOptional) refuse("is required.");
      return value === undefined ? about.blank : value;
    },
  };
}

function group(schema, root, about, initial, depth) {
  const body = el("div", { class: "fields" });
  const include = about.isOptional && el("input", { type: "checkbox", checked: initial != null, onchange: update });
  let fields = null;

  // An optional object gets its fields only once it is wanted, since it may contain its own kind.
  function update() {
    body.hidden = include && !include.checked;
    if (body.hidden || fields) return;
    fields = Object.entries(schema.properties).map(([name, inner]) => {
      const isRequired = schema.required?.includes(name) ?? false;
      const start = Object.hasOwn(initial ?? {}, name) ? initial[name] : undefined;
      return [name, fieldFor(inner, root, { name, isRequired, initial: start, depth: depth + 1 })];
    });
    body.append(...fields.map(([, field]) => field.element));
  }

  update();
  const legend = el("legend", {}, include ? el("label", {}, include, ...caption(about)) : about.label);
  const note = about.description && el("p", { class: "hint" }, about.description);
  return {
    element: depth || include ? el("fieldset", { class: "group" }, legend, note, body) : el("div", {}, note, body),
    read: () => (body.hidden ? about.blank : Object.fromEntries(fields.map(([name, field]) => [name, field.read()]))),
  };
}

// Turns a schema into a tree of labelled fields. Each has:
//
// - an `element` and a `label`;
// - `gather(take)`, which gives its value with `take(leaf)` in place of each single value. Undefined leaves one out;
// - `refuse(text)`, which shows the text at the field until it is edited;
// - `child(step)`, if it is made of other fields.

import { controlFor, jsonBox, Typed } from "./controls.js";
import { button, el, legible, newId } from "./dom.js";
import { asText, isObject, own } from "./json.js";
import { holds, isFile, isSecret, simplify } from "./schema.js";

const MAX_DEPTH = 8;

export function fieldFor(given, options) {
  const { root, fileControl, label, initial, isItem, isRequired = true, depth = 0 } = options;
  const schema = simplify(given, root);
  const start = initial === undefined ? schema.default : initial;
  const isInSecret = options.isInSecret || isSecret(schema);
  const known = { label, description: schema.description, isAlone: !depth, isItem };
  const about = { ...known, ...whenBlank(schema, isRequired) };
  const inner = (part, more) => fieldFor(part, { root, fileControl, isInSecret, depth: depth + 1, ...more });
  if (fileControl && isFile(schema)) return leaf(fileControl(schema), about);
  if (depth < MAX_DEPTH && !schema.choices) {
    if (hasFields(schema, depth)) return record(schema, about, start, inner);
    if (schema.prefixItems && !schema.items) return tuple(schema, about, start, inner);
    if (hasRows(schema, root)) return list(schema, about, start, inner);
  }
  if (!isInSecret && !holds(given, root, isSecret)) return leaf(controlFor(schema, start, about), about);
  // A secret starts blank, since a schema gives its default as asterisks.
  const secret = { ...known, ...whenBlank({ nullable: schema.nullable }, isRequired), isSecret: true };
  return leaf(controlFor(schema, undefined, secret), secret);
}

export const jsonField = (label, initial) => leaf(jsonBox(initial, {}), { label, isAlone: true });

// An object with no properties takes any, unless it says otherwise or is the arguments of a task that has none.
function hasFields({ properties, additionalProperties }, depth) {
  const takesNone = additionalProperties === false || !(depth || additionalProperties);
  return properties && (takesNone || Object.keys(properties).length > 0);
}

function hasRows({ type, items, prefixItems }, root) {
  const item = simplify(items, root);
  return type === "array" && !prefixItems && Boolean(item.type || item.choices || item.isNumberOrText);
}

// Whether a field may be blank, and its value then. One that is left out takes its default, which is not what someone
// who emptied it meant.
function whenBlank({ default: preset, nullable, type, choices, format }, isRequired) {
  if (nullable) return { isOptional: true, blank: isRequired || preset != null ? null : undefined };
  if (preset == null || ["", "[]", "{}"].includes(asText(preset))) return { isOptional: !isRequired };
  return type === "string" && !choices && !format ? { isOptional: true, blank: "" } : { isOptional: false };
}

// A referenced schema's title names its type and not the field, so only the field's own is used.
const labelOf = (name, schema) => schema?.title ?? name.replaceAll("_", " ").replace(/^./, (it) => it.toUpperCase());

const caption = ({ label, isOptional }) =>
  isOptional ? [`${label} `, el("span", { class: "muted" }, "optional")] : [label];

// The hint and the refusal that describe `target`. The form sends the refusal the events `clear` and `visit`.
function notesFor(target, help) {
  const hint = help && el("p", { id: newId(), class: "hint" }, help);
  const fault = el("p", { id: newId(), class: "fault", onclear: clear, onvisit: visit });
  target.setAttribute("aria-describedby", [fault.id, hint?.id].filter(Boolean).join(" "));
  target.addEventListener("input", clear);

  function clear() {
    fault.textContent = "";
    target.ariaInvalid = null;
  }

  function visit() {
    const radio = target.matches(".choices") && (target.querySelector(":checked") ?? target.querySelector("input"));
    const wrapped = !target.matches("fieldset") && target.querySelector("input, button");
    (radio || wrapped || target).focus({ preventScroll: true });
    fault.scrollIntoView({ block: "center" });
  }

  function refuse(text) {
    fault.append(fault.textContent && "\n", legible(text));
    target.ariaInvalid = "true";
  }

  return { hint, fault, refuse };
}

function leaf({ input, hint: form, read, typed, loss, isJson }, about) {
  const { hint, fault, refuse } = notesFor(input, [about.description, form].filter(Boolean).join(" "));
  input.id ||= newId();
  const label = el("label", { id: newId(), for: input.id }, ...caption(about));
  input.setAttribute("aria-labelledby", label.id);
  if (loss) refuse(`${about.label} ${loss}`);
  const field = {
    element: el("div", { class: "field" }, label, input, fault, hint),
    label: about.label,
    isJson,
    refuse,
    gather: (take) => take(field),
    typed: () => (typed && !about.isSecret ? Typed.of(typed()) : undefined),
    read({ mayBeBlank } = {}) {
      const value = read();
      if (value === undefined && !about.isOptional && !mayBeBlank) throw new SyntaxError("is required.");
      return value === undefined ? about.blank : value;
    },
  };
  return field;
}

// The frame round the fields of an object or a list. The outermost object needs no heading.
function frame(about, legend, ...body) {
  const element = el("fieldset", { class: legend ? "group" : "whole", tabindex: -1 });
  const { hint, fault, refuse } = notesFor(element, about.description);
  if (!legend) element.ariaLabel = about.label;
  element.append(...[legend && el("legend", {}, ...legend), hint, fault, ...body].filter(Boolean));
  return { element, refuse, label: about.label, isWhole: !legend };
}

// Fixed fields, which `make()` gives by their steps. An optional group gets them only once it is wanted, since it
// may contain its own kind.
function group(about, initial, make, join) {
  const body = el("div", { class: "fields" });
  const include = about.isOptional && el("input", { type: "checkbox", checked: initial != null, oninput: update });
  let fields = null;

  function update() {
    body.hidden = include && !include.checked;
    if (body.hidden || fields) return;
    fields = make();
    body.append(...fields.map(([, field]) => field.element));
  }

  update();
  const legend = include ? [el("label", {}, include, ...caption(about))] : !about.isAlone && [about.label];
  return {
    ...frame(about, legend, body),
    isEmpty: fields?.length === 0,
    child: (step) => !body.hidden && fields.find(([it]) => it === step)?.[1],
    gather: (take) => (body.hidden ? about.blank : join(fields.map(([step, field]) => [step, field.gather(take)]))),
  };
}

function record({ properties, required = [] }, about, initial, inner) {
  function field([name, part]) {
    const start = isObject(initial) ? own(initial, name) : undefined;
    return [name, inner(part, { label: labelOf(name, part), isRequired: required.includes(name), initial: start })];
  }

  return group(about, initial, () => Object.entries(properties).map(field), Object.fromEntries);
}

function tuple({ prefixItems }, about, initial, inner) {
  function field(part, index) {
    const start = Array.isArray(initial) ? initial[index] : undefined;
    return [index, inner(part, { label: part.title ?? `${about.label} ${index + 1}`, initial: start })];
  }

  return group(about, initial, () => prefixItems.map(field), (entries) => entries.map(([, value]) => value));
}

function list({ items, minItems }, about, initial, inner) {
  const body = el("div", { class: "fields" });
  const adder = button("Add", add, "add");
  adder.ariaLabel = `Add to ${about.label}`;
  const rows = [];
  // A list that never had an item is left blank, if it may be.
  const isBlank = () => about.isOptional && !rows.length && !Array.isArray(initial);
  const edited = () => body.dispatchEvent(new Event("input", { bubbles: true }));
  const labelAt = (index) => `${about.label} ${index + 1}`;

  function append(start) {
    const row = { field: inner(items, { label: labelAt(rows.length), initial: start, isItem: true }) };
    row.remover = button("Remove", () => remove(row), "quiet");
    row.element = el("div", { class: "row-of-list" }, row.field.element, row.remover);
    row.remover.ariaLabel = `Remove ${row.field.label}`;
    rows.push(row);
    body.append(row.element);
    return row;
  }

  function add() {
    append().element.querySelector("input, select, textarea, button").focus();
    edited();
  }

  // The later rows keep their elements, which may hold what cannot be read back, and only get new numbers.
  function remove(row) {
    rows.splice(rows.indexOf(row), 1);
    row.element.remove();
    rows.forEach(({ field, remover }, index) => {
      field.label = labelAt(index);
      const heading = field.element.querySelector(":scope > legend > label") ?? field.element.firstElementChild;
      [...heading.childNodes].find((it) => it instanceof Text).data = legible(`${field.label} `);
      remover.ariaLabel = `Remove ${field.label}`;
    });
    adder.focus();
    edited();
  }

  if (Array.isArray(initial)) for (const item of initial) append(item);
  else if (minItems > 0 && !about.isOptional) append();
  return {
    ...frame(about, caption(about), body, adder),
    child: (step) => rows[step]?.field,
    gather: (take) => (isBlank() ? about.blank : rows.map(({ field }) => field.gather(take))),
  };
}

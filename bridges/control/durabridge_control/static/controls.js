// The controls for single values. Each has:
//
// - `input`, its element, and perhaps a `hint`;
// - `read()`, which gives its value, or undefined if it is blank. What cannot be read throws a SyntaxError, whose
//   message follows the field's label;
// - `typed()`, the text that it holds, if that may be kept in a draft;
// - `loss`, if its draft could not keep what was typed. This too follows the label.

import { el, newId } from "./dom.js";
import { asText, isObject, own, parse, pretty } from "./json.js";
import { jsonNumber } from "./numbers.js";

const MAX_RADIOS = 4;
const HALF_A_DATE = "\0half"; // stands in a draft for text that the browser does not give
const INPUT_MODES = { email: "email", uri: "url" };
const FORMAT_HINTS = {
  "date-time": "A date and time, such as 2030-01-31 14:30, or with an offset: 2030-01-31 14:30+02:00.",
  time: "A time on a 24-hour clock, such as 14:30.",
  duration: "A duration, such as 01:30:00 or P2D.",
  email: "An email address.",
  uri: "A URL, such as https://example.com.",
  uuid: "A UUID.",
  date: "",
  password: "",
};
const JSON_HINTS = { array: "A JSON list, in [ ].", object: 'A JSON object, as in {"name": …}.' };
const LIMITS = { minimum: "at least", exclusiveMinimum: "above", maximum: "at most", exclusiveMaximum: "below" };

// In a draft, a control's text stands where its value would, since it may be half typed.
export const Typed = {
  of: (text) => ({ "\0typed": text }),
  textOf: (initial) => own(initial, "\0typed"),
};

export function controlFor(schema, initial, about) {
  if (schema.choices) return choice(schema.choices.map((it) => [asText(it), it]), initial, about);
  if (schema.type === "boolean") return choice([["Yes", true], ["No", false]], initial, about);
  if (schema.type === "string") return text(schema, initial, about);
  if (schema.type === "integer" || schema.type === "number") return number(schema, initial, about);
  if (schema.isNumberOrText) return numberOrText(schema, initial, about);
  return jsonBox(initial, about, schema);
}

function choice(given, initial, { isOptional, isItem }) {
  const isMenu = isOptional || isItem || given.length > MAX_RADIOS;
  const options = isMenu ? [["", undefined], ...given] : given;
  const spelled = options.map(([, value]) => pretty(value) ?? "");
  const isForced = given.length === 1 && !isOptional && initial === undefined;
  const chosen = isForced ? options.length - 1 : spelled.indexOf(Typed.textOf(initial) ?? pretty(initial));
  const control = (input, index) => ({ input, read: () => options[index()]?.[1], typed: () => spelled[index()] ?? "" });
  if (isMenu) {
    const menu = el("select", {}, ...options.map(([label]) => el("option", {}, label)));
    menu.selectedIndex = Math.max(chosen, 0);
    return control(menu, () => menu.selectedIndex);
  }
  const name = newId();
  const radios = options.map((option, index) => el("input", { type: "radio", name, checked: index === chosen }));
  const labels = radios.map((radio, index) => el("label", {}, radio, options[index][0]));
  const input = el("div", { class: "choices", role: "radiogroup" }, ...labels);
  return control(input, () => radios.findIndex((radio) => radio.checked));
}

// A line or a box to type in. `toValue` is given text that is not blank.
function entry(text, { isSecret }, { toValue, hint, rows, ...attributes }) {
  const tag = rows && !isSecret ? "textarea" : "input";
  const masked = isSecret && { type: "password", autocomplete: "new-password" };
  const input = el(tag, { rows, autocomplete: "off", ...attributes, ...masked });
  const loss = text === HALF_A_DATE && "was not a complete date, and could not be kept. Enter it again.";
  input.value = loss ? "" : text;

  function read() {
    // The browser gives no text for a date that is impossible or half typed.
    if (input.validity.badInput) throw new SyntaxError("must be a complete date that exists.");
    return input.value.trim() ? toValue(input.value) : undefined;
  }

  return { input, hint, read, loss, typed: () => (input.validity.badInput ? HALF_A_DATE : input.value) };
}

function scalarText(initial) {
  const isScalar = initial != null && !isObject(initial) && !Array.isArray(initial);
  return Typed.textOf(initial) ?? (isScalar ? asText(initial) : "");
}

function text({ format }, initial, about) {
  const value = scalarText(initial);
  const isProse = (about.isAlone && !format) || value.includes("\n");
  return entry(value, about, {
    rows: isProse && 2,
    type: format === "date" && "date",
    inputmode: own(INPUT_MODES, format),
    hint: format && (own(FORMAT_HINTS, format) ?? `Format: ${format}.`),
    toValue: (typed) => (format && format !== "password" ? typed.trim() : typed),
  });
}

// A text input, since a number input rounds what it cannot hold. A Decimal is sent as text, for the same reason.
function number(schema, initial, about) {
  const isWhole = schema.type === "integer";
  const isUnsigned = Number(pretty(schema.minimum ?? schema.exclusiveMinimum)) >= 0; // a keypad may have no minus
  const limits = Object.keys(LIMITS).filter((it) => it in schema);
  const bounds = limits.map((it) => `${LIMITS[it]} ${pretty(schema[it]).replace(/\.0$/, "")}`);
  return entry(scalarText(initial), about, {
    inputmode: isUnsigned && (isWhole ? "numeric" : "decimal"),
    hint: `${[isWhole ? "A whole number" : "A number", ...bounds].join(", ")}.`,
    toValue: (typed) => (schema.isDecimal ? String : JSON.rawJSON)(jsonNumber(typed, isWhole)),
  });
}

// Only what a number would spell the same way is sent as one, so that "007" keeps its zeros.
function numberOrText({ words }, initial, about) {
  const isNumber = (typed) => typed !== initial && Number.isFinite(+typed) && String(+typed) === typed.trim();
  const hint = `A number, or ${words?.join(" or ") ?? "text"}.`;
  return entry(scalarText(initial), about, { hint, toValue: (typed) => (isNumber(typed) ? +typed : typed) });
}

export function jsonBox(initial, about, { type } = {}) {
  const value = Typed.textOf(initial) ?? (initial == null ? "" : pretty(initial));
  const rows = Math.min(Math.max(value.split("\n").length, 3), 16);

  function toValue(typed) {
    try {
      return parse(typed);
    } catch (error) {
      throw new SyntaxError(about.isSecret ? "is not JSON." : `is not JSON: ${error.message}`); // it quotes the text
    }
  }

  const plain = { class: "json", spellcheck: "false", autocapitalize: "off" };
  const hint = own(JSON_HINTS, type) ?? "JSON.";
  return { ...entry(value, about, { ...plain, rows, hint, toValue }), isJson: true };
}

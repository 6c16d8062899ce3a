// The inputs for single values. Each has an `input` element, and `read()` gives its value, or undefined if blank.
// What cannot be read throws a SyntaxError, whose message follows the field's name.

import { el, newId } from "./dom.js";
import { asText, parse, pretty } from "./json.js";

const MAX_RADIOS = 4;
const INPUT_TYPES = { date: "date", email: "email", uri: "url", password: "password" };

export function controlFor(schema, initial, { isOptional, isAlone }) {
  if (schema.choices) return choice(schema.choices.map((it) => [asText(it), it]), initial, isOptional);
  if (schema.type === "boolean") return choice([["Yes", true], ["No", false]], initial, isOptional);
  if (schema.type === "string") return text(schema, initial, isAlone);
  if (schema.type === "integer" || schema.type === "number") return number(schema, initial);
  return jsonBox(schema, initial);
}

function choice(given, initial, isOptional) {
  const options = isOptional || given.length > MAX_RADIOS ? [["", undefined], ...given] : given;
  const chosen = options.findIndex(([, value]) => pretty(value) === pretty(initial));
  if (options !== given) {
    const input = el("select", {}, ...options.map(([label]) => el("option", {}, label)));
    input.selectedIndex = Math.max(chosen, 0);
    return { input, read: () => options[input.selectedIndex][1] };
  }
  const name = newId();
  const radios = options.map((option, index) => el("input", { type: "radio", name, checked: index === chosen }));
  const labels = radios.map((radio, index) => el("label", {}, radio, options[index][0]));
  return {
    input: el("div", { class: "choices", role: "radiogroup" }, ...labels),
    read: () => options[radios.findIndex((radio) => radio.checked)]?.[1],
  };
}

function text({ format }, initial, isAlone) {
  const value = typeof initial === "string" ? initial : "";
  const isProse = (isAlone && !format) || value.includes("\n");
  const type = INPUT_TYPES[format];
  const input = isProse ? el("textarea", { rows: 2 }) : el("input", { type, autocomplete: "off" });
  input.value = value;
  return { input, hint: !type && format && `Format: ${format}.`, read: () => input.value || undefined };
}

// A text input, since a number input rounds what it cannot hold.
function number(schema, initial) {
  const isWhole = schema.type === "integer";
  const isUnsigned = Number(pretty(schema.minimum ?? schema.exclusiveMinimum)) >= 0; // a keypad may have no minus
  const input = el("input", { inputmode: isUnsigned && (isWhole ? "numeric" : "decimal"), autocomplete: "off" });
  input.value = initial == null ? "" : pretty(initial);
  const limits = { minimum: "at least", exclusiveMinimum: "above", maximum: "at most", exclusiveMaximum: "below" };
  const bounds = Object.keys(limits).filter((it) => it in schema).map((it) => `${limits[it]} ${pretty(schema[it])}`);

  function read() {
    const typed = input.value.trim();
    if (!typed) return undefined;
    if (!(isWhole ? /^[+-]?\d+$/ : /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i).test(typed)) {
      throw new SyntaxError(isWhole ? "must be a whole number." : "must be a number, such as 12.5.");
    }
    // JSON has no "+1", "007", ".5" or "5."
    const [, sign, whole, fraction, exponent] = typed.match(/^\+?(-?)0*(\d*)\.?(\d*)(.*)/);
    return JSON.rawJSON(`${sign}${whole || 0}${fraction && `.${fraction}`}${exponent}`);
  }

  return { input, hint: `${[isWhole ? "A whole number" : "A number", ...bounds].join(", ")}.`, read };
}

export function jsonBox({ type }, initial) {
  const input = el("textarea", { class: "json", rows: 3, spellcheck: "false", autocapitalize: "off" });
  input.value = initial == null ? "" : pretty(initial);

  function read() {
    try {
      return input.value.trim() ? parse(input.value) : undefined;
    } catch (error) {
      throw new SyntaxError(`is not JSON: ${error.message}`);
    }
  }

  return { input, hint: type === "array" ? "A JSON list, in [ ]." : "JSON.", read };
}

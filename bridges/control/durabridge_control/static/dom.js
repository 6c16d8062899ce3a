// Builds elements. A string only ever becomes a text node, which is why users' text stays text.

// Escapes the invisible bidirectional control characters, which could make text read differently from what it says.
export const legible = (text) =>
  text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (it) => `\\u${it.charCodeAt(0).toString(16)}`);

export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter(Boolean).map((it) => (typeof it === "string" ? legible(it) : it)));
  return element;
}

export const button = (label, onclick, kind) => el("button", { type: "button", class: kind, onclick }, label);

// The browser neither checks nor sends it. Ctrl+Enter submits it, also from a box of several lines.
export function scriptedForm(attributes, ...children) {
  const form = el("form", { novalidate: true, ...attributes }, ...children);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (key === "Enter" && (ctrlKey || metaKey)) form.requestSubmit();
  });
  return form;
}

// The heading takes the focus when its page opens.
export const heading = (text) => el("h1", { tabindex: -1 }, text);

// The children of a `dl`, from pairs of a term and its description.
export const definitions = (pairs) => pairs.flatMap(([term, it]) => [el("dt", {}, term), el("dd", {}, it)]);

export const problem = () => el("p", { class: "problem", role: "alert" });

export const emptyState = (title, ...more) => el("div", { class: "empty" }, el("h2", {}, title), el("p", {}, ...more));

export const panel = (title, ...children) =>
  el("section", { class: "card panel", "aria-label": title }, el("h2", {}, title), ...children);

// Writing the same text again would drop the user's selection, and make a screen reader repeat it.
export function setText(element, text) {
  if (element.textContent !== legible(text)) element.textContent = legible(text);
}

let ids = 0;
export const newId = () => `id-${++ids}`;

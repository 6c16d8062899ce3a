// Where the next message of a chat is written. The task's other parameters get a form above the text.

import { argumentsForm } from "./arguments-form.js";
import { button, el, setText } from "./dom.js";
import { draftAt } from "./drafts.js";
import { isSecret } from "./schema.js";

// The parameter that takes a message, or else the task's only one, if that is plain text.
function textParameter({ messageParameter, inputSchema }) {
  const [[name, schema] = [], ...others] = Object.entries(inputSchema.properties ?? {});
  const isPlain = schema?.type === "string" && !(schema.format || schema.enum || isSecret(schema));
  return messageParameter ?? (isPlain && !others.length ? name : null);
}

function without(name, { properties = {}, required = [], ...schema }) {
  const others = Object.entries(properties).filter(([it]) => it !== name);
  return { ...schema, properties: Object.fromEntries(others), required: required.filter((it) => it !== name) };
}

// `whyWait()` gives the reason why nothing can be sent just now, if there is one.
export function composer(offer, conversationId, { whyWait, onStarted }) {
  const { name } = offer;
  const textName = textParameter(offer);
  const draft = draftAt(["message", name]);
  const box = el("textarea", { rows: 2, "aria-label": "Message", placeholder: "Write a message", onkeydown });
  const files = attachments();
  let refusal;
  box.value = draft.read() ?? "";
  box.addEventListener("input", () => draft.write(box.value));

  // On a phone, Enter is the only way to begin a new line.
  function onkeydown(event) {
    const isPlainEnter = event.key === "Enter" && !(event.shiftKey || event.ctrlKey || event.metaKey);
    if (!isPlainEnter || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    form.requestSubmit();
  }

  function layout(fields, submit, problem) {
    refusal = problem;
    const actions = el("div", { class: "actions" }, offer.messageParameter && files.button, files.list, submit);
    return [fields, textName && box, actions, problem];
  }

  function request(values) {
    if (textName && !box.value.trim() && !files.chosen().length) return box.focus();
    if (whyWait()) return setText(refusal, whyWait());
    const text = textName && { [textName]: box.value };
    return { name, conversationId, arguments: { ...values, ...text }, files: files.chosen() };
  }

  // What was typed or attached while the message was on its way belongs to the next one.
  function started(task, sent) {
    const text = sent.arguments[textName] ?? "";
    if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
    draft.write(box.value);
    sent.files.forEach(files.remove);
    onStarted(task);
  }

  const options = { draftKey: ["chat", name], action: "Send", layout, request, onStarted: started };
  const form = argumentsForm(without(textName, offer.inputSchema), options);
  form.className = "card composer";
  form.ariaLabel = "Your next message";
  return { element: form, focus: () => box.focus({ preventScroll: true }) };
}

function attachments() {
  const rows = new Map();
  const picker = el("input", { type: "file", multiple: true, hidden: true, onchange: add });
  const list = el("ul", { class: "attached", "aria-label": "Attached files" });
  const attach = button("Attach", () => picker.click());

  function add() {
    for (const file of picker.files) {
      const remover = button("×", () => takeBack(file), "quiet");
      remover.ariaLabel = `Remove ${file.name}`;
      rows.set(file, el("li", {}, el("span", {}, file.name), remover));
      list.append(rows.get(file));
    }
    picker.value = ""; // so that the same file can be chosen again
  }

  function takeBack(file) {
    remove(file);
    attach.focus();
  }

  function remove(file) {
    rows.get(file)?.remove();
    rows.delete(file);
  }

  return { button: el("div", {}, attach, picker), list, remove, chosen: () => [...rows.keys()] };
}

// Asks why, before anything that goes into the audit log.

import { attempt } from "../attempt.js";
import { button, el, newId, problem, setText } from "../dom.js";
import { field } from "./parts.js";

// `send` is given the reason and the form's other fields. The dialog stays, with all that was typed, if it is refused.
export function askWhy({ title, confirm, kind = "primary", send }, ...content) {
  const heading = el("h2", { id: newId() }, title);
  const reason = el("input", { name: "reason", required: true, maxlength: 1000, autocomplete: "off" });
  const refusal = problem();
  const go = el("button", { class: kind }, confirm);
  const form = el(
    "form",
    { class: "stack", onsubmit: submit },
    heading,
    ...content,
    field("Reason", reason, "It is recorded with your name and the time."),
    refusal,
    el("div", { class: "actions" }, button("Close", () => dialog.close()), go),
  );
  const dialog = el("dialog", { class: "card", "aria-labelledby": heading.id, onclose: () => dialog.remove() }, form);

  async function submit(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    if (!reason.value.trim()) return setText(refusal, "Give a reason.");
    go.ariaDisabled = "true";
    await attempt(refusal, async () => {
      await send(Object.fromEntries(new FormData(form)));
      dialog.close();
    });
    go.ariaDisabled = null;
  }

  document.querySelector("main").append(dialog);
  dialog.showModal();
}

export function choice(type, name, value, label, help) {
  const input = el("input", { type, name, value, required: type === "radio" });
  const text = el("span", {}, label, help && el("span", { class: "hint" }, help));
  return el("label", { class: "choice" }, input, text);
}

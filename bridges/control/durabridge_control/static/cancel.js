// The button that cancels a task, once the user has confirmed it.

import { cancel } from "./api.js";
import { attempt } from "./attempt.js";
import { button, el, newId, problem } from "./dom.js";

// `onStored` is called once the cancel is stored. The task's state says when the work has stopped.
export function cancelControl(taskId, onStored) {
  const refusal = problem();
  const opener = button("Cancel task", open, "danger");
  const title = el("h2", { id: newId() }, "Cancel this task?");
  const dialog = el(
    "dialog",
    { class: "card", "aria-labelledby": title.id },
    title,
    el("p", { class: "muted" }, "It stops once its work in hand is settled, and cannot be resumed."),
    el("div", { class: "actions" }, button("Keep it", () => dialog.close()), button("Cancel it", confirm, "danger")),
    refusal,
  );

  function open() {
    refusal.textContent = "";
    dialog.showModal();
  }

  function confirm() {
    attempt(refusal, async () => {
      await cancel(taskId);
      dialog.close();
      onStored();
    });
  }

  return { element: el("div", {}, opener, dialog), setOffered: (isOffered) => (opener.hidden = !isOffered) };
}

// A task's states, as people read them.

import { el, setText } from "./dom.js";

export const STATES = {
  queued: "Queued",
  running: "Running",
  sleeping: "Sleeping",
  input_required: "Needs input",
  blocked: "Blocked",
  completed: "Completed",
  failed: "Failed",
  rejected: "Rejected",
  canceled: "Canceled",
};

export const hasEnded = (state) => ["completed", "failed", "rejected", "canceled"].includes(state);

export const badge = () => el("span", { class: "badge" });

// A blocked task needs an operator, even to be canceled.
export function showState(element, state, cancelRequested = false) {
  const isCanceling = cancelRequested && !hasEnded(state) && state !== "blocked";
  element.dataset.state = isCanceling ? "canceling" : state;
  setText(element, isCanceling ? "Canceling" : STATES[state]);
}

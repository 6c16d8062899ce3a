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

export function showState(element, state) {
  element.dataset.state = state;
  setText(element, STATES[state]);
}

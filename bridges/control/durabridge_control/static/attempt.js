// Runs `work`. If one of its requests fails, this shows the reason in the element `refusal`.

import { ApiError } from "./api.js";
import { setText } from "./dom.js";

export async function attempt(refusal, work) {
  try {
    setText(refusal, "");
    await work();
  } catch (error) {
    if (error.name === "AbortError") return;
    if (!(error instanceof ApiError)) throw error;
    setText(refusal, error.message);
  }
}

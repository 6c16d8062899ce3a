// The requests by which the console learns who is signed in, and what they have been asked.

import { ApiError, at, inTime, overNetwork, request } from "./api.js";
import { parse } from "./json.js";

async function get(path, signal, as) {
  const response = await request(path, { signal: inTime(signal), as });
  const text = await overNetwork(response.text());
  signal?.throwIfAborted();
  return parse(text);
}

export const getCaller = (as) => get("/me", undefined, as);

// To an approver, a task with nothing for them is unknown.
export async function listQuestionsOf(taskId, signal) {
  try {
    return (await get(at(taskId, "questions"), signal)).questions;
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return [];
    throw error;
  }
}

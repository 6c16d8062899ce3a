// The operator API. Its times are Unix seconds, and a task's values come as JSON text.

import { at, getText, overNetwork, post, sendJson } from "../api.js";
import { parse } from "../json.js";

const get = async (...args) => JSON.parse(await getText(...args));
const act = (id, deed, body) => post(at("tasks", id, deed), body);

export const getOverview = (signal) => get("/overview", {}, signal);
export const getUsage = (tenant, signal) => get("/usage", { tenant }, signal);
export const listAudit = (query, signal) => get("/audit", query, signal);
export const listTasks = (query, signal) => get("/tasks", query, signal);
export const getReport = (id, signal) => get(at("tasks", id), {}, signal);
export const forecastRetry = (id, choices, signal) => get(at("tasks", id, "retry"), choices, signal);
export const cancel = (id, body) => act(id, "cancel", body);
export const resolve = (id, body) => act(id, "resolve", body);
export const retry = async (id, body) => JSON.parse(await act(id, "retry", body));

// An approval's details are the one value that is not text, so they are read again with all their digits.
export async function getValues(id, body) {
  const text = await act(id, "values", body);
  const exact = parse(text).approvals;
  const report = JSON.parse(text);
  report.approvals.forEach((it, index) => (it.details = exact[index].details));
  return report;
}

// It has no time limit, since it reads every task.
export const exportApprovals = async (body) => overNetwork((await sendJson("/approvals", body)).blob());

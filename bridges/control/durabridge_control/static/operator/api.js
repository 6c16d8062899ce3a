// The operator API. Its times are Unix seconds, and a task's values come as JSON text.

import { at, inTime, overNetwork, request } from "../api.js";
import { parse } from "../json.js";

const textOf = async (sent) => overNetwork((await sent).text());

async function get(path, query, signal) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const text = await textOf(request(`${path}?${given}`, { signal: inTime(signal) }));
  signal?.throwIfAborted();
  return JSON.parse(text);
}

function post(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

const act = (id, deed, body) => textOf(post(at("tasks", id, deed), body, inTime()));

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
export const exportApprovals = async (body) => overNetwork((await post("/approvals", body)).blob());

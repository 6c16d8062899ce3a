// The control API. Every request that the console makes is made here.

import { apiUrl, config } from "./config.js";
import { credentials } from "./credentials.js";
import { parse } from "./json.js";

const PATIENCE_MS = 20_000;
const LONGEST_RETRY_MS = 60_000;
const LIST = config.prefix ? "" : "/";

// Emits `unauthorized` on a 401, and `contact` after each request. Its detail describes the outage, or is empty.
export const news = new EventTarget();

export class ApiError extends Error {
  constructor(status, message, body = {}, retryMs = 0) {
    super(message);
    this.status = status;
    this.body = body;
    this.retryMs = retryMs;
  }

  get isPassing() {
    return [0, 408, 429].includes(this.status) || this.status >= 500;
  }
}

const tell = (type, detail) => news.dispatchEvent(new CustomEvent(type, { detail }));

// Awaits something that fails only if the connection does.
export async function overNetwork(promise) {
  try {
    return await promise;
  } catch (error) {
    if (error.name === "AbortError") throw error;
    const unreachable = new ApiError(0, "The server cannot be reached.");
    tell("contact", unreachable.message);
    throw unreachable;
  }
}

async function request(path, { headers, as = credentials(), ...options }) {
  // A redirect would carry an API key to wherever it led.
  const sent = fetch(apiUrl + path, { ...options, headers: { ...as, ...headers }, redirect: "error" });
  const response = await overNetwork(sent);
  if (response.ok) {
    tell("contact", "");
    return response;
  }
  const body = await response.json().catch(() => null); // a proxy's refusal is not JSON
  const reason = typeof body?.error === "string" ? body.error : `The server answered ${response.status}.`;
  const retryMs = Math.min(Number(response.headers.get("Retry-After")) * 1_000 || 0, LONGEST_RETRY_MS);
  const error = new ApiError(response.status, reason, body ?? {}, retryMs);
  tell("contact", error.isPassing ? error.message : "");
  if (error.status === 401 && as === credentials()) tell("unauthorized");
  throw error;
}

const inTime = (signal) => AbortSignal.any([AbortSignal.timeout(PATIENCE_MS), signal].filter(Boolean));

export function withQuery(path, query) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return given.size ? `${path}?${given}` : path;
}

export async function getText(path, query, signal, as) {
  const response = await request(withQuery(path, query), { signal: inTime(signal), as });
  const text = await overNetwork(response.text());
  signal?.throwIfAborted();
  return text;
}

const get = async (...args) => parse(await getText(...args));

export function sendJson(path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body), signal });
}

// A slow reply begins as a 200 with whitespace, and is cut off if it then fails. So only its end means success.
export async function post(path, body) {
  const response = await sendJson(path, body, inTime());
  return overNetwork(response.text());
}

export const at = (...segments) => segments.map((it) => `/${encodeURIComponent(it)}`).join("");

export const getCaller = (as) => get("/me", {}, undefined, as);
export const listTasks = (query, signal) => get(LIST, query, signal);
export const listQuestions = (query, signal) => get("/questions", query, signal);
export const getAbout = (taskId, signal) => get(at(taskId, "about"), {}, signal);
export const listChildren = (taskId, query, signal) => get(at(taskId, "children"), query, signal);
export const getUsage = (taskId, signal) => get(at(taskId, "usage"), {}, signal);
export const getView = (taskId, signal) => get(at(taskId, "view"), {}, signal);
export const cancel = (taskId) => post(at(taskId, "cancel"));
export const answer = ({ taskId, id }, reply) => post(at(taskId, "questions", id), reply);
export const getCatalogue = (signal) => get("/catalogue", {}, signal);
export const startTask = async (body) => parse(await post(LIST, body));

// To an approver, a task with nothing for them is unknown.
export async function listQuestionsOf(taskId, signal) {
  try {
    return (await get(at(taskId, "questions"), {}, signal)).questions;
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return [];
    throw error;
  }
}

// It has no time limit, since a large file takes as long as it takes.
export async function uploadFile(file) {
  const headers = { "Content-Type": file.type || "application/octet-stream" };
  const path = `/files?${new URLSearchParams({ name: file.name })}`;
  const response = await request(path, { method: "POST", headers, body: file });
  return parse(await overNetwork(response.text()));
}

export const openEvents = (taskId, after, follow, signal) =>
  request(`${at(taskId, "events")}?follow=${follow}`, { headers: { "Last-Event-ID": after }, signal });

export async function getFile(taskId, artifact, fileId) {
  const response = await request(`${at(taskId, "artifacts", artifact)}?file=${encodeURIComponent(fileId)}`, {});
  return overNetwork(response.blob());
}

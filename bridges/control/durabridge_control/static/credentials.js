// The user's token or key. It lasts as long as this tab, and goes nowhere but into a request's header.

import { apiUrl } from "./config.js";

const KEY = `durabridge ${apiUrl}`;

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // storage is blocked, so a reload asks again
  }
}

let current = withStorage((storage) => JSON.parse(storage.getItem(KEY)));

// The headers that carry them, or null.
export const credentials = () => current;

export const headersFor = (header, secret) => (header ? { [header]: secret } : { Authorization: `Bearer ${secret}` });

export function remember(headers) {
  current = headers;
  withStorage((storage) => storage.setItem(KEY, JSON.stringify(headers)));
}

export function forget() {
  current = null;
  withStorage((storage) => storage.removeItem(KEY));
}

// The user's token or key, and who it says they are. It lasts as long as this tab, and goes nowhere but into a header.

import { apiUrl } from "./config.js";

const CREDENTIALS = `durabridge ${apiUrl}`;
const USER = `durabridge user ${apiUrl}`;

function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // storage is blocked, so a reload asks again
  }
}

const load = (key) => withStorage((storage) => JSON.parse(storage.getItem(key)));
const store = (key, value) => withStorage((storage) => storage.setItem(key, JSON.stringify(value)));

let current = load(CREDENTIALS);
let lastUser = load(USER);

// The headers that carry them, or null.
export const credentials = () => current;

// As { tenantId, actorId }. After a sign-in has lapsed, it is still whoever used the tab last.
export const user = () => lastUser;

export const headersFor = (header, secret) => (header ? { [header]: secret } : { Authorization: `Bearer ${secret}` });

export function remember(headers) {
  current = headers;
  store(CREDENTIALS, headers);
}

export function forget() {
  current = null;
  withStorage((storage) => storage.removeItem(CREDENTIALS));
}

// Says whether the tab was someone else's until now. All that it has stored for them is then gone.
export function takeOver({ tenantId, actorId }) {
  const wasAnothers = lastUser !== null && (lastUser.tenantId !== tenantId || lastUser.actorId !== actorId);
  if (wasAnothers) clearStorage();
  if (wasAnothers && current) remember(current);
  lastUser = { tenantId, actorId };
  store(USER, lastUser);
  return wasAnothers;
}

// Other apps on this origin keep theirs.
export function clearStorage() {
  const isOurs = (key) => key.startsWith("durabridge ") && (key.endsWith(apiUrl) || key.includes(`"${apiUrl}"`));
  withStorage((storage) => Object.keys(storage).filter(isOurs).forEach((key) => storage.removeItem(key)));
}

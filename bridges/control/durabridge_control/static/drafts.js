// What a user has typed and not yet had accepted. It lasts as long as this tab, and only that user gets it back.

import { apiUrl } from "./config.js";

const MAX_DRAFTS = 100;
let shelf = null;

// `user` is any JSON that tells users apart. Until it is known, or with null, nothing is kept.
export function keepDraftsFor(user) {
  shelf = user === null ? null : `durabridge drafts ${JSON.stringify([apiUrl, user])}`;
}

export function draftAt(key) {
  const name = JSON.stringify(key);
  const own = name && shelf; // a form that outlives its user's session must not write to the next user's shelf

  function put(...entries) {
    const others = load(own).filter(([it]) => it !== name);
    store(own, [...others, ...entries].slice(-MAX_DRAFTS));
  }

  return {
    read: () => load(own).find(([it]) => it === name)?.[1],
    write: (draft) => put([name, draft]),
    clear: () => put(),
  };
}

function load(place) {
  try {
    return (place && JSON.parse(sessionStorage.getItem(place))) || [];
  } catch {
    return []; // storage is blocked
  }
}

function store(place, drafts) {
  try {
    if (place) sessionStorage.setItem(place, JSON.stringify(drafts));
  } catch {
    // Storage is full or blocked. The older drafts make room, and the form works without any.
    if (drafts.length) store(place, drafts.slice(1));
  }
}

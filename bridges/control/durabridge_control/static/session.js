// Signing in and out, and who is signed in.
//
// A sign-in that lapses keeps the address and the drafts, for the same user to come back to. If someone else signs in,
// the tab forgets all that it has stored and loads afresh, so that no module can have anything of the last user's left.

import { ApiError, getCaller, news } from "./api.js";
import { config } from "./config.js";
import { clearStorage, credentials, forget, takeOver } from "./credentials.js";
import { el } from "./dom.js";
import { keepDraftsFor } from "./drafts.js";
import { pause } from "./pace.js";
import { byId, show } from "./shell.js";
import { LAPSED, signInPage } from "./sign-in-page.js";

const name = byId("user");
const signOut = byId("sign-out");
const forgetPlace = () => history.replaceState(null, "", location.pathname + location.search);

// Calls `onEnter` at each sign-in, with a signal that aborts at sign-out.
export async function keepSignedIn(onEnter) {
  let session = null;
  let isPlaceNew = false; // the address was given while nobody was signed in

  function enter(caller) {
    if (takeOver(caller)) {
      if (!isPlaceNew) forgetPlace();
      return location.reload();
    }
    keepDraftsFor([caller.tenantId, caller.actorId]);
    showCaller(caller);
    session = new AbortController();
    news.addEventListener("unauthorized", () => leave(LAPSED), { signal: session.signal });
    onEnter(session.signal);
  }

  function leave(reason) {
    session?.abort();
    forget();
    keepDraftsFor(null);
    isPlaceNew = false;
    name.replaceChildren();
    name.removeAttribute("title");
    name.hidden = signOut.hidden = true;
    show(signInPage(reason, enter));
  }

  addEventListener("hashchange", () => (isPlaceNew = true));
  signOut.addEventListener("click", () => {
    leave("");
    clearStorage();
    forgetPlace();
  });

  // With no credentials, the authenticator may know the caller already, by a cookie or by a header that a proxy adds.
  const caller = await whoIsCalling();
  if (caller instanceof ApiError) leave(caller.status === 401 ? (credentials() ? LAPSED : "") : caller.message);
  else enter(caller);
}

// Retries through any outage. If the server refuses, this returns the error.
async function whoIsCalling() {
  while (true) {
    try {
      return await getCaller();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (!error.isPassing) return error;
      await pause(new AbortController().signal, error.retryMs || undefined);
    }
  }
}

function showCaller({ tenantId, actorId }) {
  name.replaceChildren(el("span", { class: "unseen" }, "Signed in as "), el("b", {}, actorId));
  name.title = `${actorId} of ${tenantId}`;
  name.hidden = !config.headers.length && !credentials(); // with no authenticator, everyone is the same
  signOut.hidden = !credentials();
}

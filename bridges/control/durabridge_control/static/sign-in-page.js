// Asks for a token or a key, and tries it before keeping it.

import { ApiError, getCaller } from "./api.js";
import { config } from "./config.js";
import { headersFor, remember } from "./credentials.js";
import { el, heading, problem } from "./dom.js";

export const LAPSED = "Your sign-in is no longer valid. Sign in again.";

const nameOf = (header) => (header ? `API key (${header})` : "Bearer token");

export function signInPage(reason, onSignedIn) {
  const headers = config.headers.length ? [...new Set(config.headers)] : [null];
  const kind = el("select", { id: "kind" }, ...headers.map((header) => el("option", {}, nameOf(header))));
  // It has no name, so no submission of the form could put it in a URL.
  const secret = el("input", { id: "secret", type: "password", autocomplete: "off", autofocus: true });
  const label = el("label", { for: "secret" }, nameOf(headers[0]));
  const submit = el("button", { class: "primary" }, "Sign in");
  const refusal = problem();
  refusal.textContent = reason;
  kind.addEventListener("change", () => (label.textContent = kind.value));

  function refuse(message) {
    refusal.textContent = message;
    secret.select();
  }

  async function signIn(event) {
    event.preventDefault();
    const text = secret.value.trim().replace(/^Bearer\s+/i, "");
    if (!text) return refuse("Enter your token or key.");
    if (/[^ -~]/.test(text)) return refuse("A token or key has only ASCII characters.");
    const attempt = headersFor(headers[kind.selectedIndex], text);
    let caller;
    submit.disabled = true;
    try {
      caller = await getCaller(attempt);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      return refuse(error.status === 401 ? "The server does not accept this token or key." : error.message);
    } finally {
      submit.disabled = false;
    }
    remember(attempt);
    onSignedIn(caller);
  }

  return el(
    "form",
    { class: "card sign-in", onsubmit: signIn },
    heading(`Sign in to ${config.name}`),
    el("p", { class: "muted" }, "You stay signed in until you close this tab."),
    headers.length > 1 && el("div", { class: "field" }, el("label", { for: "kind" }, "Sign in with"), kind),
    el("div", { class: "field" }, label, secret),
    submit,
    refusal,
  );
}

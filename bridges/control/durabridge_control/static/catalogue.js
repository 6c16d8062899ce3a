// What the user can start, and the starting of it.

import { ApiError, getCatalogue, startTask } from "./api.js";
import { el, emptyState } from "./dom.js";
import { chatLink, startLink } from "./links.js";
import { poll } from "./pace.js";

export const titleOf = (offer) => offer.title || offer.name;

// A docstring's line breaks only suit its source file.
export const about = ({ description }) =>
  description && el("p", { class: "about" }, description.replace(/(?<=\S)\n(?=\p{L})/gu, " "));

export const isChat = (offer) => offer.conversational || Boolean(offer.messageParameter);

export const linkTo = (offer) => (isChat(offer) ? chatLink(offer.name) : startLink(offer.name));

// `crypto.randomUUID` is missing on a page that came over plain HTTP from another machine.
export function randomId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (it) => it.toString(16).padStart(2, "0")).join("");
}

// Calls `use(offers)` or `refused(error)` once, as soon as the server can be reached.
export function withCatalogue(signal, use, refused = () => {}) {
  const done = new AbortController();

  async function read() {
    use((await getCatalogue(signal)).offers);
    done.abort();
  }

  function giveUp(error) {
    done.abort();
    refused(error);
  }

  poll(AbortSignal.any([signal, done.signal]), read, giveUp);
}

// An element that is filled with `make(offer)`, or else says why that task cannot be started.
export function offerElement(name, signal, make) {
  const element = el("div", { class: "stack" });
  const refuse = (reason) => element.replaceChildren(emptyState("This cannot be started", reason));

  function use(offers) {
    const offer = offers.find((it) => it.name === name);
    if (offer) element.replaceChildren(...make(offer).filter(Boolean));
    else refuse("There is no task of this name, or it is not open to you.");
  }

  withCatalogue(signal, use, (error) => refuse(error.message));
  return element;
}

// A reply can be lost after the task was stored. The same request is then sent with the same key, and starts no other.
export class Starter {
  #unconfirmed = null;

  async start(request) {
    const text = JSON.stringify(request);
    if (this.#unconfirmed?.text !== text) this.#unconfirmed = { text, key: randomId() };
    try {
      const task = await startTask({ ...request, idempotencyKey: this.#unconfirmed.key });
      this.#unconfirmed = null;
      return task;
    } catch (error) {
      if (error instanceof ApiError && error.isPassing) error.message += " Try again: it will not start twice.";
      throw error;
    }
  }
}

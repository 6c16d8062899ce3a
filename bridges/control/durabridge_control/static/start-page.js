// What the user can start, and the form for one of those tasks.

import { argumentsForm } from "./arguments-form.js";
import { about, isChat, linkTo, offerElement, titleOf, withCatalogue } from "./catalogue.js";
import { el, emptyState, heading, setText } from "./dom.js";
import { taskLink } from "./links.js";

export function cataloguePage(place, signal) {
  const page = el("div", { class: "narrow" }, heading("Start"));
  const refuse = (reason) => page.append(emptyState("Nothing can be started here", reason));

  function show(offers) {
    if (!offers.length) refuse("No task is open to you.");
    else if (offers.length === 1) location.replace(linkTo(offers[0]));
    else page.append(el("ul", { class: "card rows offers", "aria-label": "What you can start" }, ...offers.map(row)));
  }

  withCatalogue(signal, show, (error) => refuse(error.message));
  return page;
}

function row(offer) {
  const [summary] = offer.description.split("\n\n");
  const text = el("span", {}, el("b", {}, titleOf(offer)), summary && el("span", { class: "muted" }, summary));
  const kind = el("span", { class: "opens" }, isChat(offer) ? "Chat" : "Form");
  return el("li", {}, el("a", { href: linkTo(offer) }, text, kind));
}

export function startPage({ name }, signal) {
  const title = heading(name);

  function make(offer) {
    if (offer.messageParameter) location.replace(linkTo(offer)); // only the chat can write a message
    setText(title, titleOf(offer));
    const form = argumentsForm(offer.inputSchema, {
      draftKey: ["start", name],
      action: "Start",
      layout: (fields, submit, refusal) => [fields, el("div", { class: "actions" }, submit), refusal],
      request: (values) => ({ name, arguments: values }),
      onStarted: ({ taskId }) => signal.aborted || (location.hash = taskLink(taskId)),
    });
    form.className = "card panel start";
    form.ariaLabel = `Start ${titleOf(offer)}`;
    return [about(offer), form];
  }

  return el("div", { class: "narrow" }, title, offerElement(name, signal, make));
}

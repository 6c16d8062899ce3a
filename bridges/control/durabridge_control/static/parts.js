// Shows the parts of a message or an artifact: text and data as text, and a file as a download or a link.

import { getFile } from "./api.js";
import { attempt } from "./attempt.js";
import { el, legible, problem } from "./dom.js";
import { pretty } from "./json.js";

const REVOKE_MS = 60_000;

// `source` is the task and the artifact that hold the parts. A message has none, and its files cannot be fetched.
export function appendParts(container, parts, source) {
  for (const part of parts) {
    const last = container.lastElementChild;
    if (part.kind === "file") container.append(file(part, source));
    else if (part.kind === "data") container.append(data(part.data, source));
    else if (source && last?.matches(".text")) last.firstChild.appendData(legible(part.text));
    else container.append(el("p", { class: "text" }, new Text(legible(part.text))));
  }
  return container;
}

function data(value, source) {
  const text = pretty(value);
  const shown = el("pre", { tabindex: 0 }, text);
  if (!source) return shown;
  const name = source.artifact.replace(/(\.json)?$/i, ".json");
  return el("div", { class: "data" }, shown, downloadButton(name, () => save(`${text}\n`, name)));
}

const downloadButton = (name, onclick) =>
  el("button", { type: "button", class: "link", "aria-label": `Download ${name}`, onclick }, "Download");

function file({ filename, mediaType, size, url, external }, source) {
  // Only the id is taken from the URL, so credentials go to the API alone.
  const fileId = source && !external && url?.match(/^\/[^/].*\/artifacts\/[^/?]+\?file=([^&]+)$/)?.[1];
  const name = filename || source?.artifact || "file";
  const refusal = problem();

  function download() {
    attempt(refusal, async () => save(await getFile(source.taskId, source.artifact, fileId), name));
  }

  const facts = [mediaType, url && !fileId ? url : sizeOf(size)].filter(Boolean).join(" · ");
  const about = el("div", {}, el("b", {}, name), el("p", { class: "muted" }, facts), refusal);
  const action = fileId ? downloadButton(name, download) : external && linkTo(url, name);
  return el("div", { class: "file" }, about, action);
}

// A client or a task may name a file by any URL. Only a web address becomes a link, which says where it leads
// and tells that site nothing of this page.
function linkTo(url, name) {
  const target = /^https?:\/\//i.test(url) && URL.canParse(url) && new URL(url);
  if (!target) return null;
  const attributes = { href: target.href, target: "_blank", rel: "noopener noreferrer" };
  return el("a", { ...attributes, "aria-label": `Open ${name} at ${target.host}` }, `Open at ${target.host}`);
}

export function save(content, name) {
  // A blob's URL has this page's origin, so the blob must never have a type that a browser would render.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_MS);
}

function sizeOf(bytes) {
  if (bytes < 1024) return bytes === 1 ? "1 byte" : `${bytes} bytes`;
  return bytes < 1024 ** 2 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 1024 ** 2).toFixed(1)} MiB`;
}

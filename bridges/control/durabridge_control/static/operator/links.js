// The view's own addresses. They live in the fragment, so the server has one page to serve.

import { withQuery } from "../api.js";
import { el } from "../dom.js";

export const linkTo = (page, query = {}) => withQuery(`#/${page}`, query);

export const taskLink = (id) => el("a", { href: `#/tasks/${id}` }, el("code", {}, id.slice(-8)));

export function currentPlace() {
  const [path, search] = location.hash.split("?");
  const [, page, id] = path.split("/");
  const query = Object.fromEntries(new URLSearchParams(search));
  if (page === "tasks" && id) return { page: "task", id };
  return { page: ["tasks", "audit"].includes(page) ? page : "overview", query };
}

// The console's own addresses. They live in the fragment, so the server has one page to serve.

export const taskLink = (taskId) => `#/tasks/${encodeURIComponent(taskId)}`;

export const startLink = (name) => (name ? `#/start/${encodeURIComponent(name)}` : "#/start");

export const chatLink = (name, conversationId) =>
  `#/chat/${encodeURIComponent(name)}${conversationId ? `?${new URLSearchParams({ conversationId })}` : ""}`;

// `cursors` is the trail of pages that led here, since the API only pages forwards.
export function listLink({ search, state, conversationId, cursors = [] }) {
  const pairs = [...Object.entries({ search, state, conversationId }), ...cursors.map((it) => ["cursor", it])];
  const query = new URLSearchParams(pairs.filter(([, value]) => value));
  return query.size ? `#/tasks?${query}` : "#/tasks";
}

export function currentPlace() {
  const [path, search] = location.hash.split("?");
  if (path === "#/inbox") return { page: "inbox" };
  const taskId = path.match(/^#\/tasks\/(.+)/)?.[1];
  if (taskId) return { page: "task", taskId: decoded(taskId) };
  const query = new URLSearchParams(search);
  if (path === "#/start") return { page: "catalogue" };
  const [, page, name] = path.match(/^#\/(start|chat)\/(.+)/) ?? [];
  if (page) return { page, name: decoded(name), conversationId: query.get("conversationId") };
  const filter = { search: query.get("search"), state: query.get("state"), conversationId: query.get("conversationId") };
  return { page: "list", filter, cursors: query.getAll("cursor") };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a mangled link, which names no task
  }
}

// The console's own addresses. They live in the fragment, so the server has one page to serve.

export const taskLink = (taskId) => `#/tasks/${encodeURIComponent(taskId)}`;

// `cursors` is the trail of pages that led here, since the API only pages forwards.
export function listLink({ state, conversationId, cursors = [] }) {
  const pairs = [["state", state], ["conversationId", conversationId], ...cursors.map((it) => ["cursor", it])];
  const query = new URLSearchParams(pairs.filter(([, value]) => value));
  return query.size ? `#/tasks?${query}` : "#/tasks";
}

export function currentPlace() {
  const [path, search] = location.hash.split("?");
  if (path === "#/inbox") return { page: "inbox" };
  const taskId = path.match(/^#\/tasks\/(.+)/)?.[1];
  if (taskId) return { page: "task", taskId: decoded(taskId) };
  const query = new URLSearchParams(search);
  const filter = { state: query.get("state"), conversationId: query.get("conversationId") };
  return { page: "list", filter, cursors: query.getAll("cursor") };
}

function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text; // a mangled link, which names no task
  }
}

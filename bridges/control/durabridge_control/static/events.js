// Reads a task's server-sent events. EventSource cannot send credentials in a header, so this uses fetch.

import { openEvents, overNetwork } from "./api.js";
import { config } from "./config.js";
import { parse } from "./json.js";

// A browser allows six connections to a host, for all its tabs together. Streams may take half of them.
const STREAM_SLOTS = 3;
const SILENCE_MS = config.keepAliveSeconds * 2_000 + 10_000;

// Passes on the events after `after`: as a stream if this tab may hold one, and otherwise one batch.
export async function readEvents(taskId, after, signal, take) {
  const release = document.hidden ? null : await takeSlot();
  const over = new AbortController();
  const hangUp = () => over.abort();
  document.addEventListener("visibilitychange", () => document.hidden && hangUp(), { signal: over.signal });
  // A connection that died without closing shows only in its missing keep-alives.
  let watchdog = setTimeout(hangUp, SILENCE_MS);
  try {
    const response = await openEvents(taskId, after, Boolean(release), AbortSignal.any([signal, over.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    for (let piece; !(piece = await overNetwork(reader.read())).done; ) {
      signal.throwIfAborted();
      clearTimeout(watchdog);
      watchdog = setTimeout(hangUp, SILENCE_MS);
      const frames = (unfinished + piece.value.replaceAll("\r", "")).split("\n\n");
      unfinished = frames.pop();
      frames.map(eventIn).filter(Boolean).forEach(take);
    }
  } catch (error) {
    if (!over.signal.aborted) throw error;
  } finally {
    clearTimeout(watchdog);
    hangUp();
    release?.();
  }
}

function eventIn(frame) {
  const field = (name) => frame.match(new RegExp(`^${name}: ?(.*)`, "m"))?.[1];
  const data = field("data");
  return data && { id: Number(field("id")), type: field("event"), data: parse(data) };
}

// Gives a function that frees the slot, or null. Locks exist only on HTTPS and loopback, and only with storage.
async function takeSlot() {
  for (let slot = 0; navigator.locks && slot < STREAM_SLOTS; slot++) {
    const release = await new Promise((resolve) => {
      const hold = (lock) => (lock ? new Promise(resolve) : resolve(null));
      navigator.locks.request(`durabridge stream ${slot}`, { ifAvailable: true }, hold).catch(() => resolve(null));
    });
    if (release) return release;
  }
  return null;
}

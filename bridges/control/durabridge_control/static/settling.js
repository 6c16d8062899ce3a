// When a card that has just turned up may be used.
//
// It may turn up under a click that is already on its way, or in the middle of keys that were counted without it.

const SETTLE_MS = 500;

let lastTabAt = -Infinity;
addEventListener("keydown", (event) => event.key === "Tab" && (lastTabAt = performance.now()), { capture: true });

export const isTabbing = () => performance.now() - lastTabAt < SETTLE_MS;

export function whenSettled(then) {
  const check = () => (isTabbing() ? setTimeout(check, lastTabAt + SETTLE_MS - performance.now()) : then());
  setTimeout(check, SETTLE_MS);
}

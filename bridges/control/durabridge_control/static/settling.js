// Decides when a card that has just appeared may be used.
//
// It may appear just as the user clicks, or while they press Tab towards another card, and must not take that input.

const SETTLE_MS = 500;

let lastTabAt = -Infinity;
addEventListener("keydown", (event) => event.key === "Tab" && (lastTabAt = performance.now()), { capture: true });

export const isTabbing = () => performance.now() - lastTabAt < SETTLE_MS;

export function whenSettled(then) {
  const check = () => (isTabbing() ? setTimeout(check, lastTabAt + SETTLE_MS - performance.now()) : then());
  setTimeout(check, SETTLE_MS);
}

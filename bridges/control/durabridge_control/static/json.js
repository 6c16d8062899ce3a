// JSON whose numbers keep their digits. One that JavaScript would write differently stays raw.

export const isSupported = "rawJSON" in JSON;

export const parse = (text) =>
  JSON.parse(text, (key, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

export const pretty = (value) => JSON.stringify(value, null, 2);

export const asText = (value) => (typeof value === "string" ? value : pretty(value));

export const isObject = (value) => Object.getPrototypeOf(value ?? 0) === Object.prototype;

// The path to the first part of `given` that `kept` lacks or has otherwise, or null. Null and nothing count as one.
export function firstLoss(given, kept) {
  if (given === undefined) return null;
  const areAlike = (isObject(given) && isObject(kept)) || (Array.isArray(given) && Array.isArray(kept));
  if (!areAlike) return asText(given) === asText(kept ?? null) ? null : [];
  for (const [step, part] of Object.entries(given)) {
    const lost = firstLoss(part, own(kept, step));
    if (lost) return [step, ...lost];
  }
  return null;
}

export const own = (value, key) => (Object.hasOwn(value ?? {}, key) ? value[key] : undefined);

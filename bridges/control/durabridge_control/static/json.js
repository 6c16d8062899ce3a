// JSON whose numbers keep their digits. One that JavaScript would write differently stays raw.

export const isSupported = "rawJSON" in JSON;

export const parse = (text) =>
  JSON.parse(text, (key, value, { source }) =>
    typeof value === "number" && String(value) !== source ? JSON.rawJSON(source) : value,
  );

export const pretty = (value) => JSON.stringify(value, null, 2);

export const asText = (value) => (typeof value === "string" ? value : pretty(value));

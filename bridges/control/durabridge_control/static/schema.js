// Reads a JSON Schema as far as a form needs. The server checks the rest.

const MAX_REFERENCES = 16; // a schema may refer to itself

// The schema with references opened up, and with `nullable` in place of a union with null.
export function simplify(schema, root, hops = MAX_REFERENCES) {
  if (!hops || typeof schema !== "object" || schema === null) return {};
  const next = (inner) => simplify(inner, root, hops - 1);
  const { $ref, allOf, anyOf, oneOf, ...rest } = schema;
  if ($ref) return { ...next(target($ref, root)), ...rest };
  if (allOf) return allOf.length === 1 ? { ...next(allOf[0]), ...rest } : annotations(rest);
  if (anyOf ?? oneOf) return union((anyOf ?? oneOf).map(next), rest);
  if (Array.isArray(rest.type)) {
    const types = rest.type.filter((type) => type !== "null");
    return next({ ...rest, type: types.length === 1 ? types[0] : undefined, nullable: rest.type.includes("null") });
  }
  const values = "const" in rest ? [rest.const] : rest.enum;
  if (!values || values.every((it) => it === null)) return rest;
  return { ...rest, choices: values.filter((it) => it !== null), nullable: rest.nullable || values.includes(null) };
}

function union(members, rest) {
  const others = members.filter((member) => member.type !== "null");
  const nullable = others.length < members.length || others.some((member) => member.nullable);
  if (others.length === 1) return { ...others[0], ...rest, nullable };
  const numeric = others.find((it) => ["integer", "number"].includes(it.type) && !it.choices);
  const textual = others.find((it) => it.type === "string" && !it.format);
  if (others.length === 2 && numeric && textual) {
    const kind = textual["x-decimal"] ? { ...numeric, isDecimal: true } : { isNumberOrText: true, words: textual.choices };
    return { ...kind, ...annotations(rest), nullable };
  }
  if (others.length === 2 && others.every((it) => ["integer", "number"].includes(it.type) && !it.choices)) {
    return { ...rest, type: "number", nullable };
  }
  const choices = others.length && others.every((it) => it.choices) ? others.flatMap((it) => it.choices) : undefined;
  return { ...annotations(rest), choices, nullable };
}

export const isSecret = (schema) => schema.writeOnly === true || schema.format === "password";

export const isFile = (schema) => schema.format === "durabridge-file";

// Whether any part of a schema passes the test, also behind references.
export function holds(part, root, test, seen = new Set()) {
  if (typeof part !== "object" || part === null || seen.has(part)) return false;
  seen.add(part);
  const referenced = typeof part.$ref === "string" && target(part.$ref, root);
  return Boolean(test(part)) || [referenced, ...Object.values(part)].some((it) => holds(it, root, test, seen));
}

const annotations = ({ type, properties, ...rest }) => rest;

function target(reference, root) {
  if (!reference.startsWith("#")) return {};
  const steps = reference.split("/").slice(1);
  return steps.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], root);
}

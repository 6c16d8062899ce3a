// Reads a number as people type it, and keeps every digit. What could mean two things is refused.

const PLAIN = /^([+-]?)(?=\.?\d)0*(\d*)\.?(\d*)(e[+-]?\d+)?$/i;
const GROUPED = /^[+-]?[1-9]\d{0,2}([ ,.'’_])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?$/;

// The number as JSON writes it, which has no "+1", "007", ".5" or "5.". Throws a SyntaxError.
export function jsonNumber(typed, isWhole) {
  // Only full-width forms are folded, since NFKC would also make 102 of 10².
  const narrow = typed.replace(/[\uff01-\uff5e]/g, (it) => it.normalize("NFKC"));
  const text = narrow.trim().replace(/\s/g, " ").replace(/^[−–]/, "-");
  const match = ungrouped(text, isWhole).replace(",", ".").match(PLAIN);
  const [, sign, whole, fraction, exponent = ""] = match ?? [];
  if (isWhole && (!match || fraction || exponent)) throw new SyntaxError("must be a whole number.");
  if (!match) throw new SyntaxError("must be a number, such as 12.5.");
  return `${sign === "-" ? "-" : ""}${whole || 0}${fraction && `.${fraction}`}${exponent}`;
}

function ungrouped(text, isWhole) {
  const mark = text.match(GROUPED)?.[1];
  if (!mark) return text;
  const isOnlyMark = /^[+-]?\d+[.,]\d+$/.test(text);
  if (isOnlyMark && mark === ".") return text;
  if (isOnlyMark && !isWhole) {
    throw new SyntaxError(`could be ${text.replace(",", "")} or ${text.replace(",", ".")}. Write it as one of those.`);
  }
  return text.replaceAll(mark, "");
}

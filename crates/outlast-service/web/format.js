// Numbers and times, in words.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumSignificantDigits: 3 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds < 1000) return `${Math.max(0, Math.round(milliseconds))} ms`;
  /** @type {[string, number][]} */
  const units = [["d", 86_400_000], ["h", 3_600_000], ["min", 60_000]];
  const [unit, length] = units.find(([, it]) => milliseconds >= it) ?? ["s", 1000];
  return `${Number((milliseconds / length).toFixed(1))} ${unit}`;
}

/** @param {number} at in milliseconds since 1970 */
export const moment = (at) => dates.format(at);

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${Math.round(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

/** @param {Usage} [usage] */
export function spending(usage) {
  if (!usage || usage.input + usage.output <= 0) return "";
  const tokens = `${usage.estimated ? "~" : ""}${compact.format(usage.input + usage.output)} tokens`;
  return dotted(tokens, usage.cost !== null && dollars.format(usage.cost));
}

/** @param {unknown[]} parts those that are empty are left out */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * Spells out the characters that could hide or reorder what a person is asked to approve.
 * @param {string} text
 */
export function revealed(text) {
  const name = (/** @type {string} */ it) => it.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
  return text.replace(/(?![\n\t])[\p{Cf}\p{Cc}]/gu, (hidden) => `⟨U+${name(hidden)}⟩`);
}

/** The short, plain values among a call's arguments. @param {unknown} input */
export function gist(input) {
  const plain = Object.values(Object(input)).filter((it) => typeof it === "string" || typeof it === "number");
  return dotted(...plain.map(String).filter((it) => !it.includes("\n"))).slice(0, 200);
}

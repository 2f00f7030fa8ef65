// Where a turn's time went.

/** @import {Call, Turn} from "./turns.js" */

import { dotted, gist } from "./format.js";

/**
 * @typedef {object} Span
 * @property {"model" | "tool" | "wait" | "restart"} kind
 * @property {string} label
 * @property {number} start
 * @property {number} [end]
 * @property {Usage} [usage]
 * @property {boolean} [isNested]
 * @property {boolean} [hasFailed]
 */

/** @param {Turn} turn @param {number} [startedAt] when the service last started */
export function spansOf(turn, startedAt) {
  const calls = turn.items.flatMap((item) => (item.kind === "call" ? callSpans(item.call, false) : []));
  const spans = [...phaseSpans(turn), ...calls, ...restartSpans(turn, startedAt)];
  // A stable sort, so a model call stays ahead of the calls that it made in the same millisecond.
  return spans.map((span) => ({ ...span, end: span.end ?? turn.end })).sort((a, b) => a.start - b.start);
}

/** Each `progress` entry begins a model call or a wait, and ends the one before. @param {Turn} turn */
function phaseSpans({ entries, answer }) {
  /** @type {Span[]} */
  const spans = [];
  for (const { entry, at } of entries) {
    if (entry.role !== "event") continue;
    const open = spans.at(-1)?.end === undefined ? spans.at(-1) : undefined;
    if (entry.type === "tools" && entry.model && open) {
      Object.assign(open, { end: at, label: entry.model, usage: entry.usage });
    } else if (entry.type === "progress") {
      if (open) open.end = at;
      spans.push({ kind: entry.phase === "waiting" ? "wait" : "model", label: entry.message, start: at });
    } else if ((entry.type === "approval" || entry.type === "approval_cancelled") && open?.kind === "wait") {
      open.end = at;
    }
  }
  const models = spans.filter((span) => span.kind === "model");
  const last = models.at(-1);
  if (answer && last && !last.usage) last.label = "Answer";
  // Only the turn's total is logged with its answer, so that is one call's only if it made no other.
  if (answer && last && models.length === 1 && entries[0].entry.role === "user") last.usage ??= answer.usage;
  return spans;
}

/** @param {Call} call @param {boolean} isNested @returns {Span[]} */
function callSpans({ name, input, start, end, status, error, calls }, isNested) {
  const label = dotted(name, error?.code === "outcome_unknown" ? "outcome unknown" : gist(input));
  /** @type {Span} */
  const own = { kind: "tool", label, start, end, isNested, hasFailed: status === "failed" };
  return [own, ...calls.flatMap((call) => callSpans(call, true))];
}

/**
 * A replay leaves no entry, so the latest start is the only one known, besides those on new code.
 * @param {Turn} turn
 */
function restartSpans({ entries, start, end = Infinity }, startedAt = 0) {
  /** @type {(label: string, at: number) => Span} */
  const mark = (label, at) => ({ kind: "restart", label, start: at, end: at });
  const upgrades = entries.filter(({ entry }) => entry.role === "event" && entry.type === "continued");
  const latest = start < startedAt && startedAt < end ? [mark("Service started", startedAt)] : [];
  return [...upgrades.map(({ at }) => mark("Carried on by new code", at)), ...latest];
}

// The history, gathered into turns. The transcript and the timeline are both drawn from these.

/**
 * @typedef {CallReport & {start: number, end?: number, calls: Call[], gate?: string}} Call `gate` is the approval that it waits for.
 * @typedef {{kind: "user", entry: UserEntry}
 *   | {kind: "words" | "reasoning", text: string}
 *   | {kind: "call", call: Call}
 *   | {kind: "note", icon: string, text: string, calls?: Approval["calls"]}} Content
 * @typedef {Content & {key: string}} Item
 * @typedef {object} Turn
 * @property {Numbered[]} entries
 * @property {Item[]} items All that comes before its answer.
 * @property {AssistantEntry} [answer]
 * @property {string} [doing] What it last said that it was doing.
 * @property {number} start
 * @property {number} [end]
 */

/** The first may lack its beginning. @param {Numbered[]} entries */
export function turnsOf(entries) {
  /** @type {Turn[]} */
  const turns = [];
  /** @type {Map<string, Call>} */
  let calls = new Map();
  for (const numbered of entries) {
    const { entry, at, sequence } = numbered;
    let turn = turns.at(-1);
    if (!turn || turn.end !== undefined) {
      turns.push((turn = { entries: [], items: [], start: at }));
      calls = new Map();
    }
    turn.entries.push(numbered);
    const contents = contentsOf(numbered, turn, calls);
    turn.items.push(...contents.map((content, index) => ({ ...content, key: `${sequence}.${index}` })));
    if (entry.role === "assistant") turn.answer = entry;
    if (entry.role === "assistant" || (entry.role === "event" && entry.type === "interrupt" && entry.cancelled)) {
      turn.end = at;
      for (const call of calls.values()) {
        if (call.end === undefined) Object.assign(call, { end: at, status: "cancelled" });
      }
    }
  }
  return turns;
}

/** @param {Turn[]} turns */
export const isWorking = (turns) => turns.length > 0 && turns.at(-1)?.end === undefined;

/** @param {Numbered} numbered @param {Turn} turn @param {Map<string, Call>} calls @returns {Content[]} */
function contentsOf({ entry, at }, turn, calls) {
  if (entry.role === "user") return [{ kind: "user", entry }];
  if (entry.role === "assistant") return reasoningOf(entry);
  switch (entry.type) {
    case "progress":
      turn.doing = entry.message;
      return [];
    case "activity":
    case "partial":
      return [{ kind: "words", text: entry.message }];
    case "tools": {
      if (entry.model) turn.doing = "Working";
      // The reasoning is logged after the words that it led to.
      const before = turn.entries.at(-2)?.entry;
      const words = before?.role === "event" && before.type === "activity" ? turn.items.splice(-1) : [];
      return [...reasoningOf(entry), ...words, ...entry.calls.flatMap((report) => track(report, at, calls))];
    }
    case "approval_request":
      for (const { id } of entry.calls) Object.assign(calls.get(id) ?? {}, { gate: entry.approvalId });
      return [];
    case "approval":
    case "approval_cancelled":
      for (const call of calls.values()) if (call.gate === entry.approvalId) call.gate = undefined;
      return noteOf(entry, turn);
    default:
      return noteOf(entry, turn);
  }
}

/** @param {{reasoning?: string}} entry @returns {Content[]} */
const reasoningOf = ({ reasoning }) => (reasoning ? [{ kind: "reasoning", text: reasoning }] : []);

/**
 * Brings a call up to date, and returns it if it is new and no other call made it.
 * @param {CallReport} report @param {number} at @param {Map<string, Call>} calls @returns {Content[]}
 */
function track(report, at, calls) {
  const known = calls.get(report.id);
  // A call in the background can end before the batch that began it reports it as pending.
  if (known?.end !== undefined) return [];
  /** @type {Call} */
  const call = Object.assign(known ?? { start: at, calls: [] }, report);
  if (report.status && report.status !== "pending") call.end = report.finishedAt ?? at;
  if (known) return [];
  calls.set(call.id, call);
  const caller = calls.get(call.id.match(/^(.*):call-\d+$/)?.[1] ?? "");
  caller?.calls.push(call);
  return caller ? [] : [{ kind: "call", call }];
}

/** @param {EventEntry} event @param {Turn} turn @returns {Content[]} */
function noteOf(event, turn) {
  /** @type {(icon: string, text: string, calls?: Approval["calls"]) => Content[]} */
  const note = (icon, text, calls) => [{ kind: "note", icon, text, calls }];
  switch (event.type) {
    case "interrupt":
      return note("stop", `Interrupted: ${event.reason}`);
    case "stop":
      return note("stop", `Stopped: ${event.reason}`);
    case "refused":
      return note("shield", `A message was turned away: ${event.reason}`);
    case "continued":
      return note("restart", `Carried on after a restart: ${event.reason}`);
    case "handoff":
      return note("agent", `Handed over, by ${event.tool}`);
    case "delivery":
      return note("clock", `From ${event.source} ${event.sourceId ?? ""}`);
    case "memory":
      return note("memory", "Memory updated");
    case "approval_cancelled":
      return note("shield", `Approval no longer asked for: ${event.reason}`);
    case "approval": {
      const asked = turn.entries
        .map(({ entry }) => entry)
        .find((it) => it.role === "event" && it.type === "approval_request" && it.approvalId === event.approvalId);
      const [icon, verb] = event.decision === "approved" ? ["check", "Approved"] : ["close", "Rejected"];
      const text = `${verb}${event.reason ? ` (${event.reason})` : ""}: ${event.question}`;
      return note(icon, text, /** @type {Approval | undefined} */ (asked)?.calls);
    }
    default:
      return [];
  }
}

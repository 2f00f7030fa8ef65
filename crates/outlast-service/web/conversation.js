// One agent as the page knows it, kept current from its stream.

import { refreshAgents } from "./agents.js";
import { AgentApi, Refusal, pause } from "./api.js";
import { events } from "./stream.js";
import { Store, refresher } from "./view.js";

const PAGE = 100;
const LONGEST_PAUSE = 3000;

/**
 * @typedef {{text: string, reasoning: string, calls: {name: string, text: string}[]}} Draft
 * @typedef {object} State
 * @property {Numbered[]} [entries] The end of the history, once that has been read.
 * @property {Draft} [draft] What the model is writing.
 * @property {string} [outage] Why the stream is down, while it is.
 * @property {Queued[]} queue
 * @property {Approval[]} approvals
 * @property {Profile} [profile]
 * @property {Schedule[]} [schedules]
 * @property {Metadata} [metadata]
 * @property {boolean} [isRetired]
 * @property {string} [hold] Why it takes no messages for now.
 */

/** @extends {Store<State>} */
export class Conversation extends Store {
  #cursor = "";
  #isLoadingEarlier = false;
  /** Settles once all changes to the profile have been sent. @type {Promise<unknown>} */
  saved = Promise.resolve();

  /** @param {string} id */
  constructor(id) {
    super({ queue: [], approvals: [] });
    this.id = id;
    this.api = new AgentApi(id);
  }

  /** Nothing tells of a change to the queue, so each entry and each action is a reason to look. */
  refreshQueue = refresher(async () => this.set({ queue: await this.api.read("queue") }));

  refresh = refresher(async () => {
    const { api } = this;
    const { isRetired, hold } = await api.read("status");
    const [approvals, profile, schedules, metadata] = await Promise.all([
      api.read("approvals"),
      api.read("profile"),
      api.read("schedules"),
      // A retired agent refuses this.
      isRetired ? this.state.metadata : api.read("metadata"),
    ]);
    this.set({ approvals, profile, schedules, metadata, isRetired, hold });
  });

  /**
   * Follows the stream until `signal` aborts. A browser has six connections for a host, so a hidden
   * tab gives its own up.
   * @param {AbortSignal} signal
   */
  async follow(signal) {
    let connection = new AbortController();
    signal.addEventListener("abort", () => connection.abort());
    document.addEventListener("visibilitychange", () => document.hidden && connection.abort(), { signal });
    for (let failures = 0; !signal.aborted; ) {
      if (document.hidden) {
        await new Promise((shown) => document.addEventListener("visibilitychange", shown, { once: true }));
        continue;
      }
      connection = new AbortController();
      let outage = "Reconnecting…";
      try {
        if (!this.state.entries) await this.#openAtEnd();
        const path = `${this.api.path}/events?cursor=${encodeURIComponent(this.#cursor)}`;
        for await (const { event, cursor } of events(path, connection)) {
          this.#cursor = cursor ?? this.#cursor;
          if (event.type === "ready") failures = 0;
          this.#take(event);
        }
      } catch (error) {
        if (error instanceof Refusal) outage += ` ${error.message}`;
      }
      if (document.hidden) continue;
      this.set({ outage });
      await pause(Math.min(200 * 2 ** failures++, LONGEST_PAUSE));
    }
  }

  get hasEarlier() {
    return (this.state.entries?.[0]?.sequence ?? 1) > 1;
  }

  async loadEarlier() {
    if (!this.hasEarlier || this.#isLoadingEarlier) return;
    this.#isLoadingEarlier = true;
    const loading = this.#pageEndingAt((this.state.entries?.[0].sequence ?? 1) - 1);
    const earlier = await loading.finally(() => (this.#isLoadingEarlier = false));
    this.set({ entries: earlier.concat(this.state.entries ?? []) });
  }

  /** @param {Partial<Config>} changes */
  updateProfile(changes) {
    // Shown at once, so that a second change builds on the first. They are sent in order.
    this.set({ profile: this.state.profile && { ...this.state.profile, ...changes } });
    const saving = this.saved.then(() => this.api.change("updateProfile", changes));
    this.saved = saving.catch(this.refresh);
    return saving;
  }

  async #openAtEnd() {
    const last = await this.api.read("lastSequence");
    this.set({ entries: await this.#pageEndingAt(last) });
    this.#cursor = String(last);
  }

  /** @param {number} last */
  async #pageEndingAt(last) {
    const entries = [];
    // The service cuts a page of large entries short.
    for (let next = Math.max(1, last - PAGE + 1); next <= last; ) {
      const page = await this.api.read("history", { fromSequence: next, limit: last - next + 1 });
      if (page.entries.length === 0) break;
      entries.push(...page.entries);
      next += page.entries.length;
    }
    return entries;
  }

  /** @param {LiveEvent} event */
  #take(event) {
    const { entries = [], draft } = this.state;
    switch (event.type) {
      case "entry":
        this.set({ entries: [...entries, event], draft: event.settles ? undefined : draft });
        this.refreshQueue();
        if (event.entry.role !== "event") refreshAgents();
        break;
      case "delta":
        this.setByNextFrame({ draft: withDelta(draft, event) });
        break;
      case "reset":
      case "gap":
        // A cursor goes back if the service has come up on older data.
        this.set({ draft: undefined, entries: upTo(entries, parseInt(this.#cursor)) });
        break;
      case "ready":
      case "changed":
        this.set({ outage: undefined });
        this.refresh();
        this.refreshQueue();
        refreshAgents();
    }
  }
}

/** @param {Numbered[]} entries @param {number} last */
function upTo(entries, last) {
  return (entries.at(-1)?.sequence ?? 0) > last ? entries.filter((it) => it.sequence <= last) : entries;
}

/** @param {Draft | undefined} draft @param {Delta} delta @returns {Draft} */
function withDelta(draft = { text: "", reasoning: "", calls: [] }, delta) {
  if (delta.kind !== "arguments") return { ...draft, [delta.kind]: draft[delta.kind] + delta.text };
  const calls = [...draft.calls];
  calls[delta.call] = { name: delta.name, text: (calls[delta.call]?.text ?? "") + delta.text };
  return { ...draft, calls };
}

// The view library, and how state reaches it.

import htm from "./vendor/htm.js";
import { useEffect, useLayoutEffect, useState } from "./vendor/hooks.js";
import { h } from "./vendor/preact.js";

export { useEffect, useLayoutEffect, useMemo, useRef, useState } from "./vendor/hooks.js";
export const html = htm.bind(h);

/** @template {object} State */
export class Store {
  /** @type {Set<(state: State) => void>} */
  listeners = new Set();
  #awaitsFrame = false;

  /** @param {State} state */
  constructor(state) {
    this.state = state;
  }

  /** @param {Partial<State>} changes */
  set(changes) {
    this.state = { ...this.state, ...changes };
    for (const listener of this.listeners) listener(this.state);
  }

  /** The same, for changes that come faster than they can be drawn. @param {Partial<State>} changes */
  setByNextFrame(changes) {
    this.state = { ...this.state, ...changes };
    if (this.#awaitsFrame) return;
    this.#awaitsFrame = true;
    requestAnimationFrame(() => {
      this.#awaitsFrame = false;
      this.set({});
    });
  }
}

/**
 * The store's state. The component is drawn again when that changes.
 * @template {object} State
 * @param {Store<State>} store
 */
export function useStore(store) {
  const [, redraw] = useState(store.state);
  useLayoutEffect(() => {
    store.listeners.add(redraw);
    redraw(store.state);
    return () => void store.listeners.delete(redraw);
  }, [store]);
  return store.state;
}

/**
 * What `load` last came to. It runs again when one of `inputs` changes.
 * @template T
 * @param {() => Promise<T>} load
 * @param {unknown[]} inputs
 */
export function useLoaded(load, inputs) {
  const [loaded, setLoaded] = useState(/** @type {{value?: T, error?: Error}} */ ({}));
  useEffect(() => {
    let isWanted = true;
    load().then(
      (value) => isWanted && setLoaded({ value }),
      (error) => isWanted && setLoaded({ error }),
    );
    return () => void (isWanted = false);
  }, inputs);
  return loaded;
}

/**
 * The time, which moves on each second while `isTicking`.
 * @param {boolean} isTicking
 */
export function useNow(isTicking) {
  const [, redraw] = useState(0);
  useEffect(() => {
    const timer = isTicking ? setInterval(() => redraw(Date.now()), 1000) : undefined;
    return () => clearInterval(timer);
  }, [isTicking]);
  return Date.now();
}

/**
 * Makes `read` run one at a time. Requests that come meanwhile are met by one more run, so an old
 * answer never overwrites a new one. A failure is left to the next request.
 * @param {() => Promise<void>} read
 */
export function refresher(read) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await read().catch(() => {});
    }
    isRunning = false;
  };
}

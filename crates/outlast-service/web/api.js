// Requests to the service, and the token that they carry.

import { Store } from "./view.js";

const TOKEN = "outlast.token";
const ATTEMPTS = 4;

export const access = new Store({ token: localStorage.getItem(TOKEN), isRefused: false });

/** The service's own answer, as against a failure to reach it. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {string} token */
export async function signIn(token) {
  await request("service", {}, token);
  localStorage.setItem(TOKEN, token);
  access.set({ token, isRefused: false });
}

export function signOut() {
  localStorage.removeItem(TOKEN);
  location.reload();
}

/** @param {string} path under `/api` @param {RequestInit} [options] */
export async function request(path, options, token = access.state.token) {
  const headers = new Headers(options?.headers);
  if (token) headers.set("authorization", `Bearer ${token}`);
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new Error("The service cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) access.set({ isRefused: true });
  const { message } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, message ?? `The service answered ${response.status}.`);
}

/**
 * An integer beyond 2^53 keeps its digits, so that an approval shows exactly what will run.
 * @param {string} text
 */
export function parse(text) {
  const { rawJSON } = /** @type {{rawJSON?: (source: string) => unknown}} */ (JSON);
  /** @type {(key: string, value: unknown, context?: {source: string}) => unknown} */
  const exact = (_, value, context) =>
    rawJSON && context && Number.isInteger(value) && !Number.isSafeInteger(value) ? rawJSON(context.source) : value;
  return JSON.parse(text, /\d{16}/.test(text) ? exact : undefined);
}

/** @param {string} path @param {unknown} [input] @param {Record<string, string>} [headers] */
export async function post(path, input = {}, headers = {}) {
  const response = await request(path, { method: "POST", headers, body: JSON.stringify(input) });
  return parse(await response.text());
}

/** @param {number} bytes */
export function randomId(bytes) {
  // `crypto.randomUUID` is missing over plain HTTP.
  const random = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(random, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {number} milliseconds */
export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

/**
 * Outlives a short outage. The key makes it happen once, however often it is sent.
 * @param {string} path
 * @param {unknown} input
 */
export async function postOnce(path, input) {
  const headers = { "idempotency-key": randomId(16) };
  for (let attempt = 1; ; attempt++) {
    try {
      return await post(path, input, headers);
    } catch (error) {
      if (attempt === ATTEMPTS || (error instanceof Refusal && error.status !== 503)) throw error;
      await pause(500 * attempt);
    }
  }
}

/** The handlers of one agent. */
export class AgentApi {
  /** @param {string} id */
  constructor(id) {
    this.path = `agent/${encodeURIComponent(id)}`;
  }

  /**
   * @template {keyof Reads} Name
   * @param {Name} handler
   * @param {Reads[Name][0]} [input]
   * @returns {Promise<Reads[Name][1]>}
   */
  read(handler, input) {
    return post(`${this.path}/${handler}`, input);
  }

  /**
   * @template {keyof Changes} Name
   * @param {Name} handler
   * @param {Changes[Name][0]} input
   * @returns {Promise<Changes[Name][1]>}
   */
  change(handler, input) {
    return postOnce(`${this.path}/${handler}`, input);
  }

  /** @param {string} path in its sandbox */
  async file(path) {
    return (await request(`${this.path}/file?${new URLSearchParams({ path })}`)).blob();
  }
}

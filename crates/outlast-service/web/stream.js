// Reads server-sent events with `fetch`, since `EventSource` cannot send a token.

import { parse, request } from "./api.js";

/** The server writes a comment every 15 seconds, so a longer silence is a dead connection. */
const SILENCE = 45_000;

/**
 * Each event, and the cursor after it if it moves that.
 * @param {string} path
 * @param {AbortController} connection
 * @returns {AsyncGenerator<{event: LiveEvent, cursor?: string}>}
 */
export async function* events(path, connection) {
  const { body } = await request(path, { signal: connection.signal, cache: "no-store" });
  const reader = /** @type {ReadableStream} */ (body).pipeThrough(new TextDecoderStream()).getReader();
  for (let unread = ""; ; ) {
    const watchdog = setTimeout(() => connection.abort(), SILENCE);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const blocks = (unread + value).split("\n\n");
    unread = blocks.pop() ?? "";
    for (const block of blocks) {
      const [data, cursor] = [field(block, "data:"), field(block, "id:")];
      if (data) yield { event: parse(data), cursor };
    }
  }
}

/** @param {string} block @param {string} name */
function field(block, name) {
  const line = block.split("\n").find((it) => it.startsWith(name));
  return line?.slice(name.length).trim();
}

// The routes, and a turn's stream.

/** The server has answered, and asking again would change nothing. */
class Refusal extends Error {}

/** A GET, or with a body a POST. @param {string} path @param {unknown} [body] @param {AbortSignal} [signal] */
async function request(path, body, signal) {
  const post = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`/api${path}`, body ? { ...post, signal } : { signal });
  if (response.ok) return response;
  throw new (response.status === 503 ? Error : Refusal)((await response.json()).error);
}

/** @param {string} path @param {unknown} [body] */
export const api = async (path, body) => (await request(path, body)).json();

/** @param {Response} response @returns {AsyncGenerator<Line>} */
async function* linesOf({ body }) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read; (read = await reader?.read()) && !read.done; ) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines.map((line) => JSON.parse(line));
  }
}

/**
 * Each line of a turn up to `done`, through any number of restarts. With a `message`, it starts the turn.
 * @param {string} chat @param {string} turnId @param {object | undefined} message @param {AbortSignal} signal
 * @returns {AsyncGenerator<Line>}
 */
export async function* follow(chat, turnId, message, signal) {
  let cursor = "";
  while (!signal.aborted) {
    try {
      // The turn's id is ours, so a message that did arrive is not taken twice.
      const response = await (message && !cursor
        ? request(`/chats/${chat}/messages`, { ...message, turn_id: turnId }, signal)
        : request(`/chats/${chat}/turns/${turnId}${cursor && `?cursor=${cursor}`}`, undefined, signal));
      for await (const line of linesOf(response)) {
        if (signal.aborted) return;
        if (line.type === "replay_cursor") cursor = line.cursor;
        if (line.type === "observation") cursor = line.event.cursor;
        if (line.type === "replay_gap") cursor = line.gap.latest_cursor;
        yield line;
        if (line.type === "done") return;
      }
    } catch (error) {
      if (error instanceof Refusal) throw error;
    }
    if (!signal.aborted) yield { type: "offline" };
    await new Promise((resolve) => setTimeout(resolve, 500));
  }
}

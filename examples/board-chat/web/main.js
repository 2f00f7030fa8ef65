// The page's state, and what the person can do.

import { api, follow } from "./api.js";
import { cells, chatLink, h, liveRows, pinned, row, thinking } from "./views.js";

/** @param {string} id */
const $ = (id) => /** @type {HTMLInputElement} */ (document.getElementById(id));

/** @type {Record<string, string>} */
const STATUS = {
  "X to move": "Your move",
  "O to move": "The agent's move",
  "X won": "You won",
  "O won": "The agent won",
  draw: "A draw",
};

let chatId = "";
/** Aborted when another chat is opened. */
let visit = new AbortController();
/** @type {Board} */
let board;
/** @type {Live | undefined} */
let live;
/** Counts the reloads, so that a slow one cannot undo a later one. */
let reloads = 0;

/** Runs what the person asked for, and shows why if it fails. @param {() => Promise<unknown>} action */
function attempt(action) {
  $("notice").textContent = "";
  action().catch((error) => ($("notice").textContent = error.message));
}

/** Draws all that is stored. Returns the id of the turn that is running, if one is. */
async function reload() {
  const [path, ours] = [`/chats/${chatId}`, ++reloads];
  // Read first, so that a turn which it calls finished has all its rows in the next read.
  /** @type {Chat[]} */
  const chats = await api("/chats");
  $("chats").replaceChildren(...chats.map((it) => chatLink(it, it.id === chatId)));
  /** @type {[Row[], Snapshot, Pin[]]} */
  const [rows, snapshot, pins] = await Promise.all([api(`${path}/messages`), api(`${path}/board`), api(`${path}/branch-points`)]);
  const chat = chats.find((it) => it.id === chatId);
  if (ours !== reloads || !chat) return null;

  const isSettled = (/** @type {Row} */ it) => it.role === "user" || it.turn_id !== live?.turnId;
  $("rows").replaceChildren(...rows.filter(isSettled).map((it) => row(it)));
  board = snapshot;
  $("board").replaceChildren(...cells(snapshot, play));
  const needsANudge = snapshot.status === "O to move" && !chat.open_turn_id;
  $("status").textContent = needsANudge ? "Ask the agent to move" : STATUS[snapshot.status];
  $("pins").replaceChildren(...pins.map((pin) => pinned(pin, () => fork(pin))));
  $("model").value = chat.model;
  offer(chat.model_variant ?? "");
  $("variant").value = chat.model_variant ?? "";
  drawLive();
  return chat.open_turn_id;
}

function drawLive() {
  $("live").replaceChildren(...(live ? liveRows(live) : []));
  for (const id of ["controls", "text"]) $(id).disabled = Boolean(live);
  $("send").hidden = Boolean(live);
  $("stop").hidden = !live;
}

/** @param {Live} turn @param {Activity} activity */
function apply(turn, activity) {
  const last = turn.thoughts.length - 1;
  switch (activity.type) {
    case "model_request_started":
      turn.thoughts.push("");
      turn.prose = "";
      break;
    case "model_attempt_reset":
      turn.thoughts[last] = turn.prose = "";
      break;
    case "reasoning_delta":
      turn.thoughts[last] += activity.text;
      break;
    case "assistant_prose_delta":
      turn.prose += activity.text;
      break;
    default:
      if (!("call_id" in activity)) break;
      const kind = activity.type.startsWith("code") ? "code_block" : "tool_call";
      turn.calls.set(activity.call_id, { kind, role: "assistant", text: "", turn_id: turn.turnId, payload: activity });
  }
}

/** Shows a turn until it ends. With a `message`, it starts it. @param {string} turnId @param {object} [message] */
async function watch(turnId, message) {
  const { signal } = visit;
  /** @type {Live} */
  const turn = (live = { turnId, thoughts: [], prose: "", calls: new Map() });
  drawLive();
  try {
    for await (const line of follow(chatId, turnId, message, signal)) {
      $("notice").textContent = line.type === "offline" ? "Reconnecting…" : "";
      const activity = line.type === "observation" && line.event.activity;
      if (activity) apply(turn, activity);
      if (line.type === "replay_gap") apply(turn, { type: "model_attempt_reset" });
      if (line.type === "message" && line.message.text === $("text").value.trim()) $("text").value = "";
      const hasMoved = activity && activity.type === "tool_call_completed";
      // If this fails then so has the stream, which starts with a cursor when it is back.
      if (hasMoved || line.type.startsWith("replay_")) reload().catch(() => {});
      // A panel that was redrawn at each word could not be clicked.
      const panel = activity && activity.type === "reasoning_delta" && $("live").querySelector(".reasoning p");
      if (panel) panel.textContent = thinking(turn);
      else drawLive();
    }
  } finally {
    if (!signal.aborted) await settle();
  }
}

/** Shows the chat as it is stored, and joins any turn that is running in it. */
async function settle() {
  live = undefined;
  const running = await reload().catch((error) => {
    drawLive();
    throw error;
  });
  if (running) watch(running).catch((error) => ($("notice").textContent = error.message));
}

/** @param {string} text @param {Board} posted */
const send = (text, posted) => watch(crypto.randomUUID(), { text, board: posted });

/** @param {number} cell */
const play = (cell) => attempt(() => send(`I play cell ${cell}.`, { cells: board.cells.with(cell, "X"), turn: "O" }));

/** @param {Pin} pin */
const fork = ({ node_id }) => attempt(async () => (location.hash = (await api(`/chats/${chatId}/forks`, { node_id })).id));

/** Makes sure that the list of variants has this one. @param {string} value */
function offer(value) {
  const isListed = [...$("variant").querySelectorAll("option")].some((it) => it.value === value);
  if (!isListed) $("variant").append(h("option", { value }, value || "the model's default"));
}

async function open() {
  visit.abort();
  visit = new AbortController();
  $("controls").disabled = $("text").disabled = true;
  chatId = encodeURIComponent(location.hash.slice(1));
  if (chatId) return settle();
  location.replace(`#${((await api("/chats"))[0] ?? (await api("/chats", {}))).id}`);
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  attempt(() => send($("text").value, board).then(() => $("text").focus()));
};
$("model").onchange = $("variant").onchange = () =>
  attempt(() => api(`/chats/${chatId}/model`, { model: $("model").value, model_variant: $("variant").value }).finally(reload));
$("new-chat").onclick = () => attempt(async () => (location.hash = (await api("/chats", {})).id));
$("new-game").onclick = () => attempt(() => send("Let's start a new game.", { cells: Array(9).fill(null), turn: "X" }));
$("pin").onclick = () => attempt(() => api(`/chats/${chatId}/branch-points`, {}).then(reload));
$("stop").onclick = () => attempt(() => api(`/chats/${chatId}/turns/${live?.turnId}/cancel`, {}));
addEventListener("hashchange", () => attempt(open));

attempt(async () => {
  ["", ...(await api("/settings")).model_variants].forEach(offer);
  await open();
});

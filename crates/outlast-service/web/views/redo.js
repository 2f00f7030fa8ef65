// Taking a turn afresh in a fork, with another message or another model.

/** @import {Turn} from "../turns.js" */
/** @import {AgentProps} from "./agent.js" */

import { AgentApi, randomId } from "../api.js";
import { go } from "../route.js";
import { html, useLayoutEffect, useRef } from "../view.js";
import { Form } from "./widgets.js";

/** @typedef {"edit" | "retry"} Way */

/** @param {Pick<AgentProps, "conversation" | "service"> & {turn: Turn, way: Way, onClose: () => void}} props */
export function Redo({ conversation, service, turn, way, onClose }) {
  const { profile, metadata } = conversation.state;
  const field = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => field.current?.focus(), [way]);
  const current = profile?.model ?? service?.model;
  const others = [service?.model, ...(service?.otherModels ?? [])].filter((name) => name && name !== current);

  /** @param {Record<string, string>} fields */
  async function fork({ message, model }) {
    const id = `fork-${randomId(4)}`;
    const name = `Fork of ${[...(metadata?.name ?? conversation.id).replace(/^Fork of /, "")].slice(0, 200).join("")}`;
    await new AgentApi(id).change("fork", { from: conversation.id, redo: turn.answer?.turnId ?? "", message, model, name });
    go(id);
  }

  return html`<${Form} class="form redo" action=${fork}>
    ${way === "edit"
      ? html`<textarea ref=${field} name="message" rows="3" required aria-label="Edited message" defaultValue=${opening(turn)} />`
      : html`<input ref=${field} name="model" class="whole" required list="models" aria-label="Another model" placeholder="provider:model" />
          <datalist id="models">${others.map((name) => html`<option value=${name} />`)}</datalist>`}
    <small>This goes on in a new agent. What the turn did here is not undone.</small>
    <button type="button" class="button" onClick=${onClose}>Cancel</button>
    <button class="button primary">${way === "edit" ? "Resend" : "Retry"}</button>
  <//>`;
}

/** The text of the messages that opened it. @param {Turn} turn */
function opening({ entries }) {
  const texts = [];
  for (const { entry } of entries) {
    if (entry.role === "user") texts.push(entry.text);
    else if (entry.role === "event" && entry.type === "progress") break;
  }
  return texts.join("\n\n");
}

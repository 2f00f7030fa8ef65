// Where a person writes, and the messages that wait for a turn.

/** @import {Conversation} from "../conversation.js" */
/** @import {AgentProps} from "./agent.js" */

import { linkTo } from "../route.js";
import { isWorking } from "../turns.js";
import { html, useLayoutEffect, useRef, useState } from "../view.js";
import { Icon } from "./icons.js";
import { FileChip, IconButton, attempt } from "./widgets.js";

const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
const ATTACHABLE = "image/png,image/jpeg,image/gif,image/webp,application/pdf";
/** What a message does to a running turn. */
const MODES = {
  Steer: "Steer the running turn…",
  Queue: "Queue a message for the next turn…",
  Interrupt: "Stop this turn, and ask instead…",
};
/** @typedef {keyof typeof MODES} Mode */

/** On a touch screen, Enter is a new line, and focus would bring up the keyboard. */
const hasKeyboard = matchMedia("(hover: hover)").matches || !navigator.maxTouchPoints;

/** @param {AgentProps & {onSent: () => void}} props */
export function Composer({ conversation, turns, service, onSent }) {
  const { queue, metadata, isRetired, hold } = conversation.state;
  const working = isWorking(turns);
  const [text, setText] = useUnsent(conversation.id);
  const [files, setFiles] = useState(/** @type {File[]} */ ([]));
  const [mode, setMode] = useState(/** @type {Mode} */ ("Steer"));
  const field = useRef(/** @type {HTMLTextAreaElement | null} */ (null));
  const picker = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => void (hasKeyboard && field.current?.focus()), [mode]);

  const stop = () => attempt(() => interrupt(conversation));
  const stopButton = html`<${IconButton} class="send" icon="stop" label="Stop" onClick=${stop} />`;
  if (isRetired) return html`<p class="composer closed">This agent has been retired.</p>`;
  if (hold === "moved") return html`<p class="composer closed">This agent has moved to another service.</p>`;
  if (metadata?.parentAgentId) {
    return html`<div class="composer closed">
      <span>A sub-agent takes its tasks from <a ...${linkTo(metadata.parentAgentId)}>its parent</a>.</span>
      ${working && stopButton}
    </div>`;
  }

  async function submit() {
    if (!text.trim()) return;
    setText("");
    setFiles([]);
    setMode("Steer");
    onSent();
    if (await attempt(() => send(conversation, working ? mode : "Queue", text, files))) return;
    setText([text, field.current?.value].filter(Boolean).join("\n"));
    setFiles(files);
  }
  /** @param {KeyboardEvent} key */
  function onKeyDown(key) {
    if (key.isComposing) return;
    if (key.key === "Escape" && working) stop();
    if (key.key === "Enter" && !key.shiftKey && hasKeyboard) {
      key.preventDefault();
      submit();
    }
  }
  /** @param {Event} event @param {FileList | null | undefined} added */
  function attach(event, added) {
    if (!added?.length) return;
    event.preventDefault();
    setFiles([...files, ...added]);
    if (picker.current) picker.current.value = "";
  }

  return html`
    ${queue.map((message) => html`<${QueuedMessage} key=${message.messageId} ...${{ conversation, message }} />`)}
    <div
      class="composer"
      onDragOver=${(/** @type {DragEvent} */ drag) => drag.preventDefault()}
      onDrop=${(/** @type {DragEvent} */ drop) => attach(drop, drop.dataTransfer?.files)}
      onPaste=${(/** @type {ClipboardEvent} */ paste) => attach(paste, paste.clipboardData?.files)}
    >
      ${files.map((file) => {
        const remove = () => setFiles(files.filter((it) => it !== file));
        return html`<${FileChip} file=${{ name: file.name, bytes: file.size }}>
          <${IconButton} icon="close" label="Remove ${file.name}" onClick=${remove} />
        <//>`;
      })}
      <div class="grower" data-text=${text}>
        <textarea
          ref=${field}
          rows="1"
          aria-label="Message"
          placeholder=${working ? MODES[mode] : "Ask anything…"}
          value=${text}
          onInput=${() => setText(field.current?.value ?? "")}
          onKeyDown=${onKeyDown}
        />
      </div>
      <div class="controls">
        <input
          ref=${picker}
          type="file"
          hidden
          multiple
          accept=${ATTACHABLE}
          onChange=${(/** @type {Event} */ change) => attach(change, picker.current?.files)}
        />
        <${IconButton} icon="attach" label="Attach images or PDFs" onClick=${() => picker.current?.click()} />
        <${ModelChoice} conversation=${conversation} service=${service} />
        ${working &&
        html`<div class="modes" role="group" aria-label="What a message does">
          ${Object.keys(MODES).map((it) => {
            const choose = () => setMode(/** @type {Mode} */ (it));
            return html`<button aria-pressed=${it === mode} onClick=${choose}>${it}</button>`;
          })}
        </div>`}
        ${working && !text.trim()
          ? stopButton
          : html`<button class="icon-button send" aria-label="Send" disabled=${!text.trim()} onClick=${submit}>
              <${Icon} name="send" />
            </button>`}
      </div>
    </div>
  `;
}

/** @param {Conversation} conversation @param {Mode} mode @param {string} message @param {File[]} files */
export async function send(conversation, mode, message, files) {
  const input = { message, attachments: await Promise.all(files.map(encoded)) };
  await conversation.saved;
  if (mode === "Interrupt") await interrupt(conversation);
  // The turn may have ended while the person was typing.
  const hasSteered = mode === "Steer" && (await conversation.api.change("steer", input));
  if (!hasSteered) await conversation.api.change("ask", input);
  conversation.refreshQueue();
}

/** @param {Conversation} conversation */
const interrupt = ({ api }) => api.change("interrupt", { reason: "The user asked to stop." });

/** @param {File} file @returns {Promise<Attachment>} */
function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.addEventListener("load", () => resolve({ name: file.name, data: String(reader.result).split(",")[1] }));
    reader.addEventListener("error", () => reject(reader.error));
    reader.readAsDataURL(file);
  });
}

/**
 * What has been typed for an agent, which outlives a reload or a visit to another.
 * @param {string} agent
 * @returns {[string, (text: string) => void]}
 */
function useUnsent(agent) {
  const key = `outlast.unsent.${agent}`;
  const [text, setText] = useState(sessionStorage.getItem(key) ?? "");
  return [
    text,
    (next) => {
      setText(next);
      sessionStorage.setItem(key, next);
    },
  ];
}

/** @param {{conversation: Conversation, message: Queued}} props */
function QueuedMessage({ conversation, message: { messageId, text, attachments = [] } }) {
  const withdraw = () => attempt(() => conversation.api.change("withdraw", { messageId })).then(conversation.refreshQueue);
  return html`<div class="queued">
    <small>Queued</small><span class="clipped" title=${text}>${text}</span>
    ${attachments.length > 0 && html`<${Icon} name="attach" />`}
    <${IconButton} icon="close" label="Withdraw" onClick=${withdraw} />
  </div>`;
}

/** @param {Pick<AgentProps, "conversation" | "service">} props */
function ModelChoice({ conversation, service }) {
  const { profile } = conversation.state;
  if (!profile || !service) return html`<div class="choices" />`;
  const others = new Set([...service.otherModels, ...(profile.model ? [profile.model] : [])]);
  /** @param {"model" | "effort"} setting */
  const choose = (setting) => (/** @type {{currentTarget: HTMLSelectElement}} */ { currentTarget }) =>
    attempt(() => conversation.updateProfile({ [setting]: currentTarget.value || null }));
  return html`<div class="choices">
    <select aria-label="Model" value=${profile.model ?? ""} onChange=${choose("model")}>
      <option value="">${service.model}</option>
      ${[...others].map((name) => html`<option value=${name}>${name}</option>`)}
    </select>
    <select aria-label="Effort" value=${profile.effort ?? ""} onChange=${choose("effort")}>
      <option value="">default effort</option>
      ${EFFORTS.map((name) => html`<option value=${name}>effort: ${name}</option>`)}
    </select>
  </div>`;
}

// One turn of the transcript, and the reply that is still being written.

/** @import {Draft} from "../conversation.js" */
/** @import {Item, Turn} from "../turns.js" */
/** @import {AgentProps} from "./agent.js" */
/** @import {Way} from "./redo.js" */

import { dotted, duration, moment, spending } from "../format.js";
import { linkTo } from "../route.js";
import { html, useState } from "../view.js";
import { CallView, DraftCall } from "./calls.js";
import { Arguments } from "./code.js";
import { Icon } from "./icons.js";
import { Markdown } from "./markdown.js";
import { Redo } from "./redo.js";
import { CopyButton, Disclosure, FileChip, IconButton } from "./widgets.js";

/** @param {Pick<AgentProps, "conversation" | "service"> & {turn: Turn}} props */
export function TurnView(props) {
  const { items, answer, start, end = start } = props.turn;
  const [way, setWay] = useState(/** @type {Way | undefined} */ (undefined));
  return html`<article class="turn">
    ${items.map((item) => html`<${ItemView} key=${item.key} item=${item} />`)}
    ${answer &&
    html`<div class="answer ${answer.status}">
      ${answer.status === "failed"
        ? html`<p class="failure text"><strong>The turn failed. </strong>${answer.text}</p>`
        : html`<${Markdown} text=${answer.text} />`}
      <footer>
        <${CopyButton} text=${answer.text} />
        <${IconButton} icon="edit" label="Edit and resend" onClick=${() => setWay("edit")} />
        <${IconButton} icon="restart" label="Retry with another model" onClick=${() => setWay("retry")} />
        <small title=${moment(end)}>${dotted(duration(end - start), spending(answer.usage))}</small>
      </footer>
      ${way && html`<${Redo} ...${props} way=${way} onClose=${() => setWay(undefined)} />`}
    </div>`}
  </article>`;
}

/** @param {{draft: Draft}} props */
export function DraftView({ draft: { reasoning, text, calls } }) {
  const latestThought = text || calls.length > 0 ? undefined : reasoning.trim().split("\n").at(-1)?.slice(-90);
  return html`<div class="draft">
    ${reasoning && html`<${Reasoning} text=${reasoning} glimpse=${latestThought} />`}
    ${text && html`<${Markdown} text=${text} />`}
    ${calls.map((call) => html`<${DraftCall} ...${call} />`)}
  </div>`;
}

/** @param {{item: Item}} props */
function ItemView({ item }) {
  switch (item.kind) {
    case "user":
      return html`<${UserMessage} ...${item.entry} />`;
    case "words":
      return html`<${Markdown} text=${item.text} />`;
    case "reasoning":
      return html`<${Reasoning} text=${item.text} />`;
    case "call":
      return html`<${CallView} call=${item.call} />`;
    case "note": {
      const line = html`<${Icon} name=${item.icon} /><span>${item.text}</span>`;
      if (!item.calls?.length) return html`<div class="aside"><div class="line">${line}</div></div>`;
      return html`<${Disclosure} class="aside" summary=${line}>
        ${item.calls.map(({ name, input }) => html`<span class="name">${name}</span><${Arguments} input=${input} />`)}
      <//>`;
    }
  }
}

/** @param {UserEntry} props */
function UserMessage({ text, delivery, attachments = [], delegatedBy }) {
  return html`<div class="user">
    ${delegatedBy && html`<small>Task from <a ...${linkTo(delegatedBy.agentId)}>${delegatedBy.agentId}</a></small>`}
    ${delivery !== "turn" && html`<small>${delivery === "steer" ? "Steered" : "From the queue"}</small>`}
    ${attachments.map((file) => html`<${FileChip} file=${file} />`)}
    <div class="text">${text}</div>
  </div>`;
}

/** @param {{text: string, glimpse?: string}} props */
function Reasoning({ text, glimpse }) {
  const summary = html`Reasoning${glimpse && html`<span class="clipped">${glimpse}</span>`}`;
  return html`<${Disclosure} class="aside reasoning" summary=${summary}><${Markdown} text=${text} /><//>`;
}

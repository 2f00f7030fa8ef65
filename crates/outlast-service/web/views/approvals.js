// What waits for a person: one card, and the inbox of all of them.

import { directory, refreshAgents } from "../agents.js";
import { postOnce } from "../api.js";
import { dotted, moment, revealed } from "../format.js";
import { linkTo } from "../route.js";
import { html, useRef, useState, useStore } from "../view.js";
import { Arguments } from "./code.js";
import { Icon } from "./icons.js";
import { Empty, attempt, tell } from "./widgets.js";

/** @param {{approval: Approval, asked: string}} props `asked` owns it, unless it names another agent or a task */
export function ApprovalCard({ approval, asked }) {
  const { approvalId, question, calls, agentId, task, guardrailId, expiresAt } = approval;
  const owner = useStore(directory).agents.find((agent) => agent.agentId === agentId);
  const reason = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [isDecided, setDecided] = useState(false);

  /** @param {"approved" | "rejected"} decision @param {MouseEvent} click */
  async function decide(decision, click) {
    // The second half of a double click could land on the next card.
    if (click.detail > 1) return;
    const words = reason.current?.value.trim() || undefined;
    const input = { approvalId, decision, reason: words, agentId: agentId ?? asked };
    const resolve = async () => {
      const { accepted } = await postOnce("agents/resolveApproval", input);
      if (!accepted) tell("That approval was no longer waiting.");
    };
    setDecided(true);
    setDecided(await attempt(resolve));
    refreshAgents();
  }

  return html`<section class="approval" aria-label="Approval needed">
    <header>
      <${Icon} name="shield" /><strong>Approval needed</strong>
      ${agentId && html`<a class="clipped" ...${linkTo(agentId)}>${owner?.name ?? agentId}</a>`}
      ${task && html`<span class="clipped">Task ${task}</span>`}
      <small>${dotted(guardrailId && `Guardrail ${guardrailId}`, expiresAt && `Expires ${moment(expiresAt)}`)}</small>
    </header>
    <p class="text">${revealed(question)}</p>
    ${calls.map(({ name, input }) => html`<div class="gated"><span class="name">${name}</span><${Arguments} input=${input} /></div>`)}
    <fieldset disabled=${isDecided}>
      <input ref=${reason} name="reason" aria-label="Reason" placeholder="Reason (optional)" autocomplete="off" />
      <button class="button" onClick=${decide.bind(null, "rejected")}>Reject</button>
      <button class="button primary" onClick=${decide.bind(null, "approved")}>Approve</button>
    </fieldset>
  </section>`;
}

export function Inbox() {
  const { inbox } = useStore(directory);
  return html`<div class="scroller inbox">
    <div class="column">
      ${inbox?.map((it) => html`<${ApprovalCard} key=${it.approvalId} approval=${it} asked=${it.agentId} />`)}
      ${inbox?.length === 0 &&
      html`<${Empty} icon="inbox" title="Nothing waits for you">When an agent or a task needs your approval, it shows here.<//>`}
    </div>
  </div>`;
}

// An agent's instructions, model, guardrails and tools.

/** @import {AgentProps} from "./agent.js" */

import { randomId } from "../api.js";
import { html } from "../view.js";
import { Tools } from "./tools.js";
import { Form, IconButton, Section, attempt, tell } from "./widgets.js";

/** @param {AgentProps} props */
export function Settings({ conversation, service }) {
  const { profile, metadata } = conversation.state;
  if (!profile) return null;
  const { guardrails } = profile;
  const isInherited = metadata?.parentAgentId !== undefined;

  /** @param {Partial<Config>} changes */
  async function save(changes) {
    await conversation.updateProfile(changes);
    tell("Saved. It applies from the next turn.");
  }
  /** @param {Record<string, string>} fields */
  const addGuardrail = ({ id, rule }) => save({ guardrails: [...guardrails, { id: id || `rule-${randomId(2)}`, rule }] });

  return html`<fieldset disabled=${isInherited}>
    ${isInherited && html`<p class="notice muted">A sub-agent has these from its parent, and they cannot be changed.</p>`}
    <${Section} title="Instructions" about="Added to the service's own, in every turn.">
      <${Form} action=${save}>
        <textarea
          name="instructions"
          rows="5"
          aria-label="Instructions"
          placeholder="You help the support team. Answer briefly, and cite your sources."
          defaultValue=${profile.instructions ?? ""}
        />
        <button class="button">Save instructions</button>
      <//>
    <//>
    <${Section} title="Model" about="Any provider:model whose key the service has. Leave it empty for the service's own.">
      <${Form} action=${save}>
        <input name="model" aria-label="Model" placeholder=${service?.model} defaultValue=${profile.model ?? ""} />
        <button class="button">Save model</button>
      <//>
    <//>
    <${Section} title="Guardrails" about="Rules that a second model checks before each answer and call. Answers then do not stream.">
      <div class="rows">
        ${guardrails.map(({ id, rule }) => {
          const remove = () => attempt(() => save({ guardrails: guardrails.filter((it) => it.id !== id) }));
          return html`<div class="row" key=${id}>
            <div><span class="text">${rule}</span><small>${id}</small></div>
            <${IconButton} icon="trash" label="Remove ${id}" onClick=${remove} />
          </div>`;
        })}
      </div>
      <${Form} action=${addGuardrail}>
        <input name="rule" required aria-label="Rule" placeholder="Ask before deleting any file." />
        <input name="id" class="short" aria-label="Name of the rule" placeholder="Name (optional)" />
        <button class="button">Add guardrail</button>
      <//>
    <//>
    <${Tools} conversation=${conversation} profile=${profile} />
  </fieldset>`;
}

// What an agent remembers.

/** @import {Conversation} from "../conversation.js" */
/** @import {AgentProps} from "./agent.js" */

import { html, useLoaded } from "../view.js";
import { Disclosure, Empty, IconButton, Section, attempt } from "./widgets.js";

/** @param {AgentProps} props */
export function Memories({ conversation }) {
  const memories = conversation.state.profile?.memories;
  if (memories?.length === 0) {
    return html`<${Empty} icon="memory" title="No memories">Tell the agent to remember something, and it shows here.<//>`;
  }
  return html`<${Section} title="Memory" about="What the agent has chosen to keep. It searches these when it needs them.">
    <div class="rows">
      ${memories?.map(({ id, description }) => {
        const forget = () => attempt(() => conversation.api.change("deleteMemory", { id })).then(conversation.refresh);
        return html`<div class="row" key=${id}>
          <${Disclosure} summary=${description}><${Content} conversation=${conversation} id=${id} /><//>
          <${IconButton} icon="trash" label="Forget" onClick=${forget} />
        </div>`;
      })}
    </div>
  <//>`;
}

/** @param {{conversation: Conversation, id: string}} props */
function Content({ conversation: { api, state }, id }) {
  const { value, error } = useLoaded(() => api.read("readMemories", { ids: [id] }), [state.profile]);
  return html`<p class="text muted">${error?.message ?? value?.[0]?.content}</p>`;
}

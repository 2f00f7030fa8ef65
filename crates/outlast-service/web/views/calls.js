// A tool call: one line, which opens on its input and its result.

/** @import {Call} from "../turns.js" */

import { parse } from "../api.js";
import { duration, gist } from "../format.js";
import { html, useNow } from "../view.js";
import { Arguments, Code } from "./code.js";
import { Icon } from "./icons.js";
import { Disclosure } from "./widgets.js";

/** How many of a program's calls show while it is closed. */
const LATEST_CALLS = 5;
const ICONS = { succeeded: "check", failed: "close", cancelled: "stop", pending: "clock", waiting: "shield" };

/** @param {{call: Call}} props @returns {unknown} */
export function CallView({ call }) {
  const { name, input, calls } = call;
  const status = call.gate && call.end === undefined ? "waiting" : call.status;
  const now = useNow(call.end === undefined);
  const summary = html`
    ${status ? html`<${Icon} name=${ICONS[status]} />` : html`<span class="spinner" />`}
    <span class="unseen">${status ?? "running"}</span>
    <span class="name">${name}</span>
    <span class="clipped muted">${call.error?.message ?? (gist(input) || call.summary)}</span>
    <small>${duration((call.end ?? now) - call.start)}</small>
  `;
  const views = calls.map((it) => html`<${CallView} key=${it.id} call=${it} />`);
  const earlier = views.slice(0, -LATEST_CALLS);
  return html`<div class="call ${status ?? "running"}">
    <${Disclosure} summary=${summary}>
      ${input === undefined
        ? html`<p class="muted">The input is too long to be listed, or is on an earlier page.</p>`
        : html`<${Arguments} input=${input} />`}
      <${Result} call=${call} />
    <//>
    ${calls.length > 0 &&
    html`<div class="nested">
      ${earlier.length > 0 && html`<${Disclosure} class="aside" summary="${earlier.length} earlier calls">${earlier}<//>`}
      ${views.slice(-LATEST_CALLS)}
    </div>`}
  </div>`;
}

/** A call whose arguments the model is still writing. @param {{name: string, text: string}} props */
export function DraftCall({ name, text }) {
  return html`<div class="call running">
    <div class="line">
      <span class="spinner" /><span class="name">${name}</span><span class="clipped muted">${text.slice(-80)}</span>
    </div>
  </div>`;
}

/** @param {{call: Call}} props */
function Result({ call: { output, error } }) {
  if (!error && output === undefined) return null;
  return html`<dl class="arguments result">
    <dt>${error?.code ?? "result"}</dt>
    <dd><${Code} ...${readable(error?.message ?? output ?? "")} /></dd>
  </dl>`;
}

/** @param {string} output */
function readable(output) {
  try {
    return { text: JSON.stringify(parse(output), null, 2), language: "json" };
  } catch {
    return { text: output };
  }
}

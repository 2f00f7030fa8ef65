// Each turn as bars, the newest first.

/** @import {Turn} from "../turns.js" */
/** @import {AgentProps} from "./agent.js" */

import { dotted, duration, moment, spending } from "../format.js";
import { spansOf } from "../spans.js";
import { html, useMemo, useNow } from "../view.js";
import { Earlier } from "./chat.js";
import { Empty } from "./widgets.js";

const KINDS = { model: "Model", tool: "Tool", wait: "Wait", restart: "Restart" };

/** @param {AgentProps} props */
export function Timeline({ conversation, turns, service }) {
  const charts = useMemo(
    () => turns.map((turn) => html`<${Chart} key=${turn.entries[0].sequence} turn=${turn} service=${service} />`).reverse(),
    [turns, service],
  );
  if (turns.length === 0) {
    return html`<${Empty} icon="clock" title="No turns yet">Each turn shows here, with where its time and tokens went.<//>`;
  }
  return html`
    <div class="legend">${Object.entries(KINDS).map(([kind, name]) => html`<small class=${kind}>${name}</small>`)}</div>
    ${charts}
    <${Earlier} conversation=${conversation} />
  `;
}

/** @param {{turn: Turn, service?: Service}} props */
function Chart({ turn, service }) {
  const now = useNow(turn.end === undefined);
  const length = Math.max((turn.end ?? now) - turn.start, 1);
  const percent = (/** @type {number} */ time) => `${Math.min(Math.max(time / length, 0), 1) * 100}%`;
  const question = turn.items.find((item) => item.kind === "user")?.entry.text;
  const status = turn.end === undefined ? "running" : (turn.answer?.status ?? "cancelled");
  const usage = turn.answer?.usage;

  return html`<section class="chart">
    <header>
      <h3 class="clipped">${question ?? "A turn that began earlier"}</h3>
      <span class="badge ${status}">${status}</span>
    </header>
    <small>${dotted(moment(turn.start), duration(length), spending(usage), usage && breakdown(usage))}</small>
    <div class="spans">
      ${spansOf(turn, service?.startedAt).map(
        ({ kind, label, start, end = now, usage: own, isNested, hasFailed }) => html`<div class="span ${kind}">
          <span class="clipped ${isNested ? "indented" : ""}" title=${label}>${label}</span>
          <div class="track">
            <div
              class="bar ${hasFailed ? "failed" : ""}"
              style=${{ left: percent(start - turn.start), width: percent(end - start) }}
            />
          </div>
          <small>${dotted(spending(own), kind !== "restart" && duration(end - start))}</small>
        </div>`,
      )}
    </div>
  </section>`;
}

/** @param {Usage} usage */
function breakdown({ input, output, cacheRead }) {
  const cached = cacheRead > 0 ? ` (${cacheRead.toLocaleString()} cached)` : "";
  return `${input.toLocaleString()} in${cached}, ${output.toLocaleString()} out`;
}

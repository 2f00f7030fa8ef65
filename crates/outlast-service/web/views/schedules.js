// The messages that an agent will be sent later.

/** @import {AgentProps} from "./agent.js" */

import { randomId } from "../api.js";
import { dotted, duration, moment } from "../format.js";
import { html, useState } from "../view.js";
import { Empty, Form, IconButton, Section, attempt } from "./widgets.js";

const UNITS = { minutes: 60, hours: 3600, days: 86_400 };

/** @param {AgentProps} props */
export function Schedules({ conversation }) {
  const { api, state } = conversation;
  const [when, setWhen] = useState("every");

  /** @param {Record<string, string>} fields */
  async function create({ message, amount, unit, cron }) {
    const seconds = Number(amount) * Number(unit);
    const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
    const timing = cron ? { cron, timeZone } : { delaySeconds: seconds, repeatEverySeconds: when === "every" ? seconds : null };
    const scheduleId = `schedule-${randomId(3)}`;
    const { accepted, error } = await api.change("createSchedule", { scheduleId, message, whenBusy: "queue", ...timing });
    if (!accepted) throw new Error(error);
    setWhen("every");
    conversation.refresh();
  }
  const choose = (/** @type {{currentTarget: HTMLSelectElement}} */ { currentTarget }) => setWhen(currentTarget.value);

  return html`<${Section} title="Schedules" about="Messages that the agent is sent later, once or repeatedly.">
    ${!state.metadata?.parentAgentId &&
    html`<${Form} action=${create}>
      <input name="message" class="whole" required aria-label="Scheduled message" placeholder="Sum up what has changed." />
      <select aria-label="When" value=${when} onChange=${choose}>
        <option value="every">Every</option>
        <option value="once">Once, in</option>
        <option value="cron">By cron</option>
      </select>
      ${when === "cron"
        ? html`<input name="cron" required aria-label="Cron expression" placeholder="0 9 * * MON-FRI" />`
        : html`<input name="amount" class="short" type="number" min="1" required aria-label="Amount" defaultValue="30" />
            <select name="unit" aria-label="Unit">
              ${Object.entries(UNITS).map(([name, seconds]) => html`<option value=${seconds}>${name}</option>`)}
            </select>`}
      <button class="button">Add schedule</button>
    <//>`}
    ${state.schedules?.some((it) => it.paused) &&
    html`<${Form} action=${() => api.change("resumeSchedules", undefined)}>
      <p class="muted">Those that came with a copy of this agent are paused, since they may still fire on the original.</p>
      <button class="button">Resume them</button>
    <//>`}
    <div class="rows">
      ${state.schedules?.map(({ scheduleId, message, nextRunAt, paused, ...repeat }) => {
        const cancel = () => attempt(() => api.change("cancelSchedule", { scheduleId })).then(conversation.refresh);
        return html`<div class="row" key=${scheduleId}>
          <div>
            <span class="text">${message}</span>
            <small>${dotted(inWords(repeat), paused ? "paused" : `next ${moment(nextRunAt)}`, scheduleId)}</small>
          </div>
          <${IconButton} icon="trash" label="Cancel schedule" onClick=${cancel} />
        </div>`;
      })}
    </div>
    ${state.schedules?.length === 0 &&
    html`<${Empty} icon="clock" title="No schedules">Add one here, or ask the agent for a reminder.<//>`}
  <//>`;
}

/** @param {Repeat} repeat */
function inWords({ cron, timeZone = "UTC", repeatEverySeconds }) {
  if (cron) return `${cron} (${timeZone})`;
  return repeatEverySeconds ? `Every ${duration(repeatEverySeconds * 1000)}` : "Once";
}

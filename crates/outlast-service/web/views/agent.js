// One agent's page: its tabs, and the view that is chosen.

/** @import {ComponentChildren} from "../vendor/preact.js" */
/** @import {Turn} from "../turns.js" */

import { request } from "../api.js";
import { Conversation } from "../conversation.js";
import { linkTo } from "../route.js";
import { isWorking, turnsOf } from "../turns.js";
import { html, useEffect, useLayoutEffect, useLoaded, useMemo, useStore } from "../view.js";
import { Chat } from "./chat.js";
import { Files } from "./files.js";
import { Memories } from "./memories.js";
import { Schedules } from "./schedules.js";
import { Settings } from "./settings.js";
import { Timeline } from "./timeline.js";

/** @typedef {{conversation: Conversation, turns: Turn[], service?: Service}} AgentProps */

const TABS = Object.entries({ Chat, Timeline, Files, Memory: Memories, Schedules, Settings });

/** @param {{id: string, view: string, menu: ComponentChildren}} props */
export function AgentPage({ id, view, menu }) {
  const conversation = useMemo(() => new Conversation(id), [id]);
  const { entries, metadata, approvals, outage } = useStore(conversation);
  useLayoutEffect(() => {
    const following = new AbortController();
    conversation.follow(following.signal);
    return () => following.abort();
  }, [conversation]);
  const turns = useMemo(() => turnsOf(entries ?? []), [entries]);
  const { value: service } = useLoaded(async () => (await request("service")).json(), [outage]);

  const name = metadata?.name ?? id;
  const status = approvals.length > 0 ? "waiting" : isWorking(turns) && "working";
  useEffect(() => void (document.title = `${name} · Outlast`), [name]);

  const [chosen, View] = TABS.find(([tab]) => tab.toLowerCase() === view) ?? TABS[0];
  const content = html`<${View} ...${{ conversation, turns, service }} />`;
  return html`
    <header class="top">
      ${menu}
      <h1 class="clipped" title=${id}>${name}</h1>
      ${status && html`<span class="badge ${status}">${status}</span>`}
      <nav class="tabs" aria-label="Views">
        ${TABS.map(([tab]) => html`<a ...${linkTo(id, tab.toLowerCase())} aria-current=${tab === chosen ? "page" : null}>${tab}</a>`)}
      </nav>
    </header>
    ${outage && html`<div class="offline" role="status"><span class="spinner" />${outage}</div>`}
    ${View === Chat ? content : html`<div class="scroller" key=${chosen}><div class="column">${content}</div></div>`}
  `;
}

// The conversation: the transcript, what waits below it, and the composer.

/** @import {AgentProps} from "./agent.js" */

import { isWorking } from "../turns.js";
import { html, useEffect, useLayoutEffect, useMemo, useRef, useState } from "../view.js";
import { ApprovalCard } from "./approvals.js";
import { Composer } from "./composer.js";
import { DraftView, TurnView } from "./turn.js";
import { Welcome } from "./welcome.js";
import { IconButton, attempt } from "./widgets.js";

const NEAR_END = 40;
const NEAR_START = 300;
const QUEUE_EVERY = 2000;

/** @param {AgentProps} props */
export function Chat(props) {
  const { conversation, turns, service } = props;
  const { entries, draft, approvals } = conversation.state;
  const working = isWorking(turns);
  const scroll = useScroll(entries?.[0]?.sequence, () => attempt(() => conversation.loadEarlier()));
  // The same nodes again are skipped, so a delta redraws only the draft.
  const past = useMemo(
    () => turns.map((turn) => html`<${TurnView} key=${keyOf(turn)} ...${{ turn, conversation, service }} />`),
    [turns, service],
  );
  // Another client may add to the queue.
  useEffect(() => {
    const timer = working ? setInterval(() => document.hidden || conversation.refreshQueue(), QUEUE_EVERY) : undefined;
    return () => clearInterval(timer);
  }, [working]);

  return html`
    <div class="scroller" ref=${scroll.box} onScroll=${scroll.onScroll} tabindex="0" aria-label="Conversation">
      <div class="column" onClick=${scroll.onClick}>
        <${Earlier} conversation=${conversation} />
        ${entries?.length === 0 && html`<${Welcome} ...${props} />`}
        <div class="transcript" role="log" aria-busy=${working}>
          ${past}
          ${draft && html`<${DraftView} draft=${draft} />`}
          ${approvals.map((it) => html`<${ApprovalCard} key=${it.approvalId} approval=${it} asked=${conversation.id} />`)}
          ${working && !draft && approvals.length === 0 && html`<div class="doing">${turns.at(-1)?.doing ?? "Working"}</div>`}
        </div>
      </div>
    </div>
    <div class="column dock">
      ${scroll.isAway && html`<${IconButton} class="to-end" icon="down" label="Go to the end" onClick=${scroll.toEnd} />`}
      <${Composer} ...${props} onSent=${scroll.toEnd} />
    </div>
  `;
}

/** @param {import("../turns.js").Turn} turn */
const keyOf = (turn) => turn.entries[0].sequence;

/** @param {Pick<AgentProps, "conversation">} props */
export function Earlier({ conversation }) {
  const load = () => attempt(() => conversation.loadEarlier());
  return conversation.hasEarlier && html`<button class="button earlier" onClick=${load}>Show earlier</button>`;
}

/**
 * Keeps to the end as the content grows, until the person scrolls away. An earlier page moves nothing.
 * @param {number | undefined} firstSequence
 * @param {() => void} onNearStart
 */
function useScroll(firstSequence, onNearStart) {
  const box = useRef(/** @type {HTMLElement} */ (/** @type {unknown} */ (null)));
  const place = useRef({ isAtEnd: true, top: 0, height: 0 }).current;
  const [isAway, setAway] = useState(false);
  const below = () => box.current.scrollHeight - box.current.clientHeight - box.current.scrollTop;

  function toEnd() {
    place.isAtEnd = true;
    box.current.scrollTop = box.current.scrollHeight;
  }
  function onScroll() {
    // It can come just after the view has gone.
    if (!box.current) return;
    const top = box.current.scrollTop;
    place.isAtEnd = below() < 1 || (top < place.top ? false : place.isAtEnd || below() < NEAR_END);
    place.top = top;
    setAway(!place.isAtEnd);
    if (top < NEAR_START && !place.isAtEnd) onNearStart();
  }
  /** What a person opens must not scroll away from them. @param {MouseEvent} click */
  function onClick(click) {
    if (!(click.target instanceof Element && click.target.closest("details:not([open]) > summary"))) return;
    place.isAtEnd = false;
    setTimeout(onScroll, 100);
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(() => {
      if (!box.current) return;
      if (place.isAtEnd && !box.current.querySelector(".welcome")) toEnd();
      place.height = box.current.scrollHeight;
    });
    for (const element of [box.current, ...box.current.children]) observer.observe(element);
    return () => observer.disconnect();
  }, []);
  useLayoutEffect(() => {
    if (firstSequence === undefined) return;
    if (place.isAtEnd) toEnd();
    else box.current.scrollTop += box.current.scrollHeight - place.height;
    // A page can take up so little room that there is nothing to scroll.
    if (box.current.scrollTop < NEAR_START) onNearStart();
  }, [firstSequence]);
  return { box, isAway, toEnd, onScroll, onClick };
}

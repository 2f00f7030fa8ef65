// The first screen: what to try.

/** @import {AgentProps} from "./agent.js" */

import { html } from "../view.js";
import { send } from "./composer.js";
import { Icon } from "./icons.js";
import { attempt } from "./widgets.js";

/** Each works with a real model, and is worded so that the demo model understands it too. */
const SUGGESTIONS = [
  ["restart", "Sleep 30 seconds", "Then kill the service and start it again. The turn carries on."],
  ["code", "Run a program that saves the first 100 primes to a file", "It calls tools at once. The file shows under Files."],
  ["shield", "Write a file, but ask for my approval first", "It can wait for weeks, with no process running."],
  ["agent", "Split some work between four sub-agents", "They work at once, and show in the list."],
  ["sun", "What is the weather in Berlin and Tokyo?", "Two calls at once. See them under Timeline."],
  ["memory", "Remember that I prefer short answers", "It is kept under Memory."],
];

/** @param {AgentProps} props */
export function Welcome({ conversation, service }) {
  const { profile, metadata, isRetired } = conversation.state;
  if (metadata?.parentAgentId || isRetired) return null;
  return html`<div class="welcome">
    <h2>What should this agent do?</h2>
    <p class="muted">It keeps working if you close this page, and picks up where it was after a crash.</p>
    <div class="suggestions">
      ${SUGGESTIONS.map(([icon, message, hint]) => {
        const ask = () => attempt(() => send(conversation, "Queue", message, []));
        return html`<button class="suggestion" onClick=${ask}>
          <${Icon} name=${icon} /><span>${message}</span><small>${hint}</small>
        </button>`;
      })}
    </div>
    ${(profile?.model ?? service?.model) === "demo" &&
    html`<p class="muted notice">
      The model is <code>demo</code>, a script that calls the real tools. For a real one, set a key such as${" "}
      <code>OPENAI_API_KEY</code>.
    </p>`}
  </div>`;
}

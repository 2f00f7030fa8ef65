// The whole page.

import { pollAgents } from "../agents.js";
import { access } from "../api.js";
import { route } from "../route.js";
import { html, useEffect, useLayoutEffect, useState, useStore } from "../view.js";
import { AgentPage } from "./agent.js";
import { Inbox } from "./approvals.js";
import { Sidebar } from "./sidebar.js";
import { SignIn } from "./sign-in.js";
import { IconButton, Toast } from "./widgets.js";

export function App() {
  const { isRefused } = useStore(access);
  return html`<${isRefused ? SignIn : Workspace} /><${Toast} />`;
}

function Workspace() {
  const place = useStore(route);
  const [isMenuOpen, setMenuOpen] = useState(false);
  useLayoutEffect(() => setMenuOpen(false), [place]);
  useEffect(pollAgents, []);
  useEffect(() => {
    addEventListener("keydown", focusByKey);
    return () => removeEventListener("keydown", focusByKey);
  }, []);

  const menu = html`<${IconButton} class="menu" icon="menu" label="Show the agents" onClick=${() => setMenuOpen(true)} />`;
  return html`<div class="app ${isMenuOpen ? "menu-open" : ""}">
    <${Sidebar} />
    <div class="scrim" onClick=${() => setMenuOpen(false)} />
    <main>
      ${place.view === "inbox"
        ? html`<header class="top">${menu}<h1>Approvals</h1></header><${Inbox} />`
        : html`<${AgentPage} key=${place.agent} id=${place.agent} view=${place.view} menu=${menu} />`}
    </main>
  </div>`;
}

/** @param {KeyboardEvent} event */
function focusByKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const finds = event.key === "k" && (event.metaKey || event.ctrlKey);
  if (!finds && (event.key !== "/" || isTyping)) return;
  event.preventDefault();
  /** @type {HTMLElement | null} */ (document.querySelector(finds ? "#find" : ".composer textarea"))?.focus();
}

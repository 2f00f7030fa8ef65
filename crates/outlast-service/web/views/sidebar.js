// The agents, with sub-agents under their parents.

import { directory, listMoreAgents } from "../agents.js";
import { access, randomId, signOut } from "../api.js";
import { go, linkTo, route } from "../route.js";
import { html, useState, useStore } from "../view.js";
import { Icon } from "./icons.js";
import { IconButton } from "./widgets.js";

const THEME = "outlast.theme";
const { dataset } = document.documentElement;
dataset.theme = localStorage.getItem(THEME) ?? "";

function switchTheme() {
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

export function Sidebar() {
  const { agents: listed, inbox = [], hasMore } = useStore(directory);
  const { agent: current, view } = useStore(route);
  const [query, setQuery] = useState("");
  const wanted = query.trim();

  // An agent is listed from its first message on.
  /** @type {Listed[]} */
  const agents = listed.some((it) => it.agentId === current)
    ? listed
    : [{ agentId: current, name: current, status: "idle" }, ...listed];
  const shown = agents.filter((it) =>
    wanted ? `${it.name} ${it.agentId}`.toLowerCase().includes(wanted.toLowerCase()) : it.status !== "retired" || it.agentId === current,
  );
  const ids = new Set(shown.map((it) => it.agentId));
  /** @type {Map<string, Listed[]>} */
  const children = new Map();
  for (const agent of shown) {
    const parent = agent.parentAgentId && ids.has(agent.parentAgentId) ? agent.parentAgentId : "";
    children.set(parent, [...(children.get(parent) ?? []), agent]);
  }

  /** @param {string} parent @returns {unknown} */
  const branch = (parent) =>
    children.has(parent) &&
    html`<ul>
      ${children.get(parent)?.map(
        ({ agentId, name, status }) => html`<li key=${agentId}>
          <a class="agent ${status}" ...${linkTo(agentId)} aria-current=${agentId === current && view !== "inbox" ? "page" : null}>
            <span class="dot" /><span class="clipped">${name}</span>${status !== "idle" && html`<small>${status}</small>`}
          </a>
          ${branch(agentId)}
        </li>`,
      )}
    </ul>`;

  /** @param {string} id */
  function open(id) {
    setQuery("");
    go(id);
  }
  const onInput = (/** @type {{currentTarget: HTMLInputElement}} */ { currentTarget }) => setQuery(currentTarget.value);
  const onKeyDown = (/** @type {KeyboardEvent} */ { key }) =>
    void (key === "Enter" && wanted && open(ids.has(wanted) ? wanted : (shown[0]?.agentId ?? wanted)));

  return html`<aside class="sidebar">
    <header>
      <img src="icon.svg" alt="" /><strong>Outlast</strong>
      <${IconButton} icon="plus" label="New agent" onClick=${() => open(`agent-${randomId(3)}`)} />
    </header>
    <input id="find" aria-label="Find or name an agent" placeholder="Find or name an agent" autocomplete="off" value=${query} ...${{ onInput, onKeyDown }} />
    <a class="inbox-link" ...${linkTo(current, "inbox")} aria-current=${view === "inbox" ? "page" : null}>
      <${Icon} name="inbox" /><span class="clipped">Approvals</span>
      ${inbox.length > 0 && html`<span class="badge waiting">${inbox.length}</span>`}
    </a>
    <h2>Agents</h2>
    <nav aria-label="Agents">
      ${branch("")}
      ${wanted && !ids.has(wanted) &&
      html`<button onClick=${() => open(wanted)}><${Icon} name="plus" /><span class="clipped">Open “${wanted}”</span></button>`}
      ${hasMore && html`<button onClick=${listMoreAgents}>Show more</button>`}
    </nav>
    <footer>
      <${IconButton} icon="sun" label="Switch between light and dark" onClick=${switchTheme} />
      ${access.state.token && html`<${IconButton} icon="leave" label="Sign out" onClick=${signOut} />`}
    </footer>
  </aside>`;
}

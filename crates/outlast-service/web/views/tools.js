// A switch for each tool and MCP server that an agent can be granted.

/** @import {Conversation} from "../conversation.js" */

import { html, useLoaded } from "../view.js";
import { Section, attempt } from "./widgets.js";

/** @type {ToolSelection} */
const ALL = { mode: "all" };
/** @type {ToolSelection} */
const NONE = { mode: "selected", names: [] };

/** @param {{conversation: Conversation, profile: Profile}} props */
export function Tools({ conversation, profile: { tools, webSearchEnabled } }) {
  const { value: catalog, error } = useLoaded(() => conversation.api.read("toolCatalog"), []);
  if (!catalog) return error && html`<p class="failure">${error.message}</p>`;
  const update = (/** @type {Partial<Config>} */ changes) => attempt(() => conversation.updateProfile(changes));

  /** @param {"builtin" | "dynamic"} group */
  function switches(group) {
    const [all, selection] = [catalog?.[group] ?? [], tools[group]];
    const granted = selection.mode === "all" ? all.map((tool) => tool.name) : selection.names;
    return all.map(({ name, description }) => {
      // Web search has a setting of its own, besides its grant.
      const isSearch = name === "webSearch";
      const isOn = granted.includes(name) && (!isSearch || webSearchEnabled);
      const names = [...granted.filter((it) => it !== name), ...(isOn ? [] : [name])];
      // A handler that is discovered later must not be granted unseen.
      const isAll = group === "builtin" && all.every((tool) => names.includes(tool.name));
      const next = { ...tools, [group]: isAll ? ALL : { mode: "selected", names } };
      const toggle = () => update({ tools: next, ...(isSearch && { webSearchEnabled: !isOn }) });
      return html`<${Switch} key=${name} ...${{ name, description, isOn, toggle }} />`;
    });
  }

  const servers = catalog.mcp.map(({ id, type }) => {
    const own = tools.mcp.find((grant) => grant.serverId === id)?.tools;
    const selection = own ?? (tools.mcpDefault === "disabled" ? NONE : ALL);
    const isOn = selection.mode === "all" || selection.names.length > 0;
    const mcp = [...tools.mcp.filter((grant) => grant.serverId !== id), { serverId: id, tools: isOn ? NONE : ALL }];
    const description = isOn && selection.mode === "selected" ? `Only ${selection.names.join(", ")}` : `Over ${type}`;
    const toggle = () => update({ tools: { ...tools, mcp } });
    return html`<${Switch} key=${id} name=${id} ...${{ description, isOn, toggle }} />`;
  });

  /** @type {[string, string, unknown[]][]} */
  const groups = [
    ["Tools", "What this agent may call.", switches("builtin")],
    ["Handlers", "Services that offer themselves as tools.", switches("dynamic")],
    ["MCP servers", "Each brings tools of its own.", servers],
  ];
  return groups.map(
    ([title, about, rows]) =>
      rows.length > 0 && html`<${Section} title=${title} about=${about}><div class="rows">${rows}</div><//>`,
  );
}

/** @param {{name: string, description: string, isOn: boolean, toggle: () => void}} props */
function Switch({ name, description, isOn, toggle }) {
  return html`<label class="row switch">
    <div><span class="name">${name}</span><small class="clipped" title=${description}>${description}</small></div>
    <button role="switch" aria-checked=${String(isOn)} aria-label=${name} onClick=${toggle} />
  </label>`;
}

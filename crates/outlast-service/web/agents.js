// The list of agents, and the inbox of approvals. No stream tells of these, so they are polled.

import { post } from "./api.js";
import { Store, refresher } from "./view.js";

const PAGE = 200;
const EVERY = 2000;

export const directory = new Store({
  agents: /** @type {Listed[]} */ ([]),
  inbox: /** @type {Approval[] | undefined} */ (undefined),
  pages: 1,
  hasMore: false,
});

export const refreshAgents = refresher(async () => {
  const agents = [];
  let after = "";
  for (let page = 0; page < directory.state.pages && after !== null; page++) {
    const list = await post("agents/list", { after, limit: PAGE });
    agents.push(...list.agents);
    after = list.next;
  }
  const hasMore = after !== null;
  const mayWait = hasMore || agents.some((agent) => agent.status === "waiting");
  directory.set({ agents, hasMore, inbox: await post(mayWait ? "agents/approvals" : "tasks/approvals") });
});

export function listMoreAgents() {
  directory.set({ pages: directory.state.pages + 1 });
  refreshAgents();
}

/** Returns what stops it. */
export function pollAgents() {
  refreshAgents();
  const timer = setInterval(() => document.hidden || refreshAgents(), EVERY);
  return () => clearInterval(timer);
}

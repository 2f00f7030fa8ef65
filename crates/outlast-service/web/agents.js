// The list of agents, and the inbox of approvals. No stream tells of these, so they are polled.

import { post } from "./api.js";
import { Store, refresher } from "./view.js";

const PAGE = 200;
const EVERY = 2000;
const MOST_SKIPPED = 7;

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

/** Polls less and less often while no agent works and nothing changes. Returns what stops it. */
export function pollAgents() {
  let [seen, skipped, toSkip] = ["", 0, 0];
  function tick() {
    const now = JSON.stringify(directory.state);
    if (now !== seen || directory.state.agents.some((agent) => agent.status === "working")) toSkip = 0;
    seen = now;
    if (document.hidden || skipped++ < toSkip) return;
    [skipped, toSkip] = [0, Math.min(toSkip + 1, MOST_SKIPPED)];
    refreshAgents();
  }
  refreshAgents();
  const timer = setInterval(tick, EVERY);
  addEventListener("focus", refreshAgents);
  return () => {
    clearInterval(timer);
    removeEventListener("focus", refreshAgents);
  };
}

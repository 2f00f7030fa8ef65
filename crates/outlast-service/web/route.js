// Where the page is: `?agent={id}&view={view}`.

import { Store } from "./view.js";

export const route = new Store(current());
addEventListener("popstate", () => route.set(current()));

function current() {
  const query = new URLSearchParams(location.search);
  return { agent: query.get("agent") || "demo", view: query.get("view") ?? "chat" };
}

/** @param {string} agent */
function address(agent, view = "chat") {
  return `?${new URLSearchParams(view === "chat" ? { agent } : { agent, view })}`;
}

/** @param {string} agent @param {string} [view] */
export function go(agent, view) {
  history.pushState(null, "", address(agent, view));
  route.set(current());
}

/**
 * The attributes of a link that needs no new page.
 * @param {string} agent
 * @param {string} [view]
 */
export function linkTo(agent, view) {
  /** @param {MouseEvent} click */
  function onClick(click) {
    if (click.metaKey || click.ctrlKey || click.shiftKey) return;
    click.preventDefault();
    go(agent, view);
  }
  return { href: address(agent, view), onClick };
}

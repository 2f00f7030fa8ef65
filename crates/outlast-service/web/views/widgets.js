// Small parts that several views share.

/** @import {ComponentChildren} from "../vendor/preact.js" */

import { size } from "../format.js";
import { Store, html, useEffect, useState, useStore } from "../view.js";
import { Icon } from "./icons.js";

const toast = new Store({ text: "", isError: false });

/** @param {string} text */
export const tell = (text) => toast.set({ text, isError: false });

/**
 * Runs what a person has asked for, and tells them if it fails. Returns whether it succeeded.
 * @param {() => Promise<unknown>} action
 */
export async function attempt(action) {
  try {
    await action();
    return true;
  } catch (error) {
    toast.set({ text: error instanceof Error ? error.message : String(error), isError: true });
    return false;
  }
}

export function Toast() {
  const shown = useStore(toast);
  useEffect(() => {
    const timer = setTimeout(() => shown.text && tell(""), shown.isError ? 8000 : 3000);
    return () => clearTimeout(timer);
  }, [shown]);
  return html`<div role="status">
    ${shown.text && html`<div class="toast ${shown.isError ? "error" : ""}">${shown.text}</div>`}
  </div>`;
}

/** @param {{icon: string, label: string, onClick: () => unknown, class?: string}} props */
export function IconButton({ icon, label, onClick, class: kind = "" }) {
  return html`<button type="button" class="icon-button ${kind}" aria-label=${label} title=${label} onClick=${onClick}>
    <${Icon} name=${icon} />
  </button>`;
}

/** @param {{text: string}} props */
export function CopyButton({ text }) {
  const [isCopied, setCopied] = useState(false);
  async function copy() {
    setCopied(await attempt(() => navigator.clipboard.writeText(text)));
    setTimeout(() => setCopied(false), 1500);
  }
  // Over plain HTTP, only loopback has a clipboard.
  return isSecureContext && html`<${IconButton} icon=${isCopied ? "check" : "copy"} label="Copy" onClick=${copy} />`;
}

/**
 * Its content is drawn only while it is open.
 * @param {{summary: ComponentChildren, children: ComponentChildren, class?: string}} props
 */
export function Disclosure({ summary, children, class: kind = "" }) {
  const [isOpen, setOpen] = useState(false);
  const toggle = (/** @type {ToggleEvent} */ event) => setOpen(event.newState === "open");
  return html`<details class=${kind} onToggle=${toggle}>
    <summary>${summary}<${Icon} name="chevron" /></summary>
    ${isOpen && html`<div class="disclosed">${children}</div>`}
  </details>`;
}

/** @param {{file: Attached, children?: ComponentChildren}} props */
export function FileChip({ file, children }) {
  return html`<span class="chip">
    <${Icon} name="file" /><span class="clipped">${file.name}</span><small>${size(file.bytes)}</small>${children}
  </span>`;
}

/** @param {{icon: string, title: string, children: ComponentChildren}} props */
export function Empty({ icon, title, children }) {
  return html`<div class="empty"><${Icon} name=${icon} /><h3>${title}</h3><p>${children}</p></div>`;
}

/** @param {{title: string, about: string, children: ComponentChildren}} props */
export function Section({ title, about, children }) {
  return html`<section class="section"><h2>${title}</h2><p class="muted">${about}</p>${children}</section>`;
}

/**
 * A form whose `action` gets its fields by name. It is reset if that succeeds.
 * @param {{action: (fields: Record<string, string>) => Promise<unknown>, children: ComponentChildren, class?: string}} props
 */
export function Form({ action, children, class: kind = "form" }) {
  const [isBusy, setBusy] = useState(false);
  /** @param {SubmitEvent} event */
  async function submit(event) {
    event.preventDefault();
    if (isBusy) return;
    const form = /** @type {HTMLFormElement} */ (event.target);
    const fields = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()]));
    setBusy(true);
    if (await attempt(() => action(fields))) form.reset();
    setBusy(false);
  }
  return html`<form class=${kind} aria-busy=${isBusy} autocomplete="off" onSubmit=${submit}>${children}</form>`;
}

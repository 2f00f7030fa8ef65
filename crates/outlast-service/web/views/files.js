// The files in an agent's sandbox.

/** @import {AgentApi} from "../api.js" */
/** @import {AgentProps} from "./agent.js" */

import { size } from "../format.js";
import { html, useEffect, useLoaded, useMemo, useState } from "../view.js";
import { Code } from "./code.js";
import { Icon } from "./icons.js";
import { Empty } from "./widgets.js";

const LONGEST_SHOWN = 200_000;
/** Not SVG, which could run a script if it were opened in a tab of its own. */
const IMAGE = /\.(png|jpe?g|gif|webp)$/i;

/** @param {AgentProps} props */
export function Files({ conversation: { api }, turns }) {
  const [names, setNames] = useState(/** @type {string[]} */ ([]));
  const path = names.join("");
  const lastEnd = turns.findLast((turn) => turn.end !== undefined)?.end;
  const open = (/** @type {string} */ name) => setNames([...names, name]);
  return html`
    <nav class="crumbs" aria-label="Path">
      ${["workspace/", ...names].map((name, depth) => html`<button onClick=${() => setNames(names.slice(0, depth))}>${name}</button>`)}
    </nav>
    <${path === "" || path.endsWith("/") ? Directory : Preview} key=${path} ...${{ api, path, lastEnd, open }} />
  `;
}

/** @typedef {{api: AgentApi, path: string, lastEnd?: number, open: (name: string) => void}} Place */

/** @param {Place} props */
function Directory({ api, path, lastEnd, open }) {
  const { value: names, error } = useLoaded(() => api.read("listFiles", { path }), [lastEnd]);
  if (!names) return error && html`<p class="failure">${error.message}</p>`;
  if (names.length === 0) return html`<${Empty} icon="folder" title="No files">What the agent writes here lasts from turn to turn.<//>`;
  const isDirectory = (/** @type {string} */ name) => name.endsWith("/");
  return html`<div class="rows">
    ${names
      .toSorted((a, b) => Number(isDirectory(b)) - Number(isDirectory(a)))
      .map((name) => html`<button class="row" onClick=${() => open(name)}><${Icon} name=${isDirectory(name) ? "folder" : "file"} />${name}</button>`)}
  </div>`;
}

/** @param {Place} props */
function Preview({ api, path, lastEnd }) {
  const { value: file, error } = useLoaded(async () => {
    const blob = await api.file(path);
    return { blob, start: await blob.slice(0, LONGEST_SHOWN).text() };
  }, [lastEnd]);
  const url = useMemo(() => file && URL.createObjectURL(file.blob), [file]);
  useEffect(() => () => void (url && URL.revokeObjectURL(url)), [url]);
  if (!file) return error && html`<p class="failure">${error.message}</p>`;

  const [isImage, isText] = [IMAGE.test(path), !file.start.includes("\0")];
  const isCut = isText && !isImage && file.blob.size > LONGEST_SHOWN;
  return html`<div class="code-block preview">
    <header>
      <span>${size(file.blob.size)}${isCut && ", of which the start is shown"}</span>
      <a class="icon-button" aria-label="Download" title="Download" href=${url} download=${path.split("/").at(-1)}>
        <${Icon} name="download" />
      </a>
    </header>
    ${isImage
      ? html`<img src=${url} alt=${path} />`
      : html`<${Code} text=${isText ? file.start : "This file is not text."} language=${isText ? path.match(/\.(\w+)$/)?.[1] : ""} />`}
  </div>`;
}

// Markdown, drawn from the lexer's tokens straight to nodes. No HTML is ever made or parsed, so
// whatever a model writes stays text.

/** @import {MarkedToken, Token, Tokens} from "../vendor/marked.js" */

import { Lexer } from "../vendor/marked.js";
import { html, useMemo } from "../view.js";
import { CodeBlock } from "./code.js";

const SAFE_PROTOCOLS = ["http:", "https:", "mailto:"];
/** @type {Record<string, string>} */
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", mdash: "—", ndash: "–", copy: "©" };

/** @param {{text: string}} props */
export function Markdown({ text }) {
  return useMemo(() => html`<div class="markdown">${parsed(text)}</div>`, [text]);
}

/** @param {string} text */
function parsed(text) {
  try {
    return nodes(Lexer.lex(text, { gfm: true, breaks: true }));
  } catch {
    // Nested deeply enough, it overflows the stack.
    return html`<p class="text">${text}</p>`;
  }
}

/** @param {Token[]} tokens @returns {unknown[]} */
function nodes(tokens) {
  return tokens.map((token) => node(/** @type {MarkedToken} */ (token)));
}

/** @param {MarkedToken} token */
function node(token) {
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return html`<p>${nodes(token.tokens)}</p>`;
    case "heading":
      // The page has the first two levels.
      return html`<${`h${Math.min(token.depth + 2, 6)}`}>${nodes(token.tokens)}<//>`;
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return html`<${token.type}>${nodes(token.tokens)}<//>`;
    case "br":
    case "hr":
      return html`<${token.type} />`;
    case "code":
      return html`<${CodeBlock} text=${token.text} language=${token.lang?.split(/\s/)[0]} />`;
    case "codespan":
      return html`<code>${token.text}</code>`;
    case "list": {
      const items = token.items.map((item) => html`<li>${nodes(item.tokens)}</li>`);
      return token.ordered ? html`<ol start=${token.start}>${items}</ol>` : html`<ul>${items}</ul>`;
    }
    case "checkbox":
      return html`<input type="checkbox" disabled checked=${token.checked} />`;
    case "table":
      return table(token);
    case "link":
      return link(token.href, nodes(token.tokens));
    case "image":
      // Loading it would send its address, and whatever the model hid there, to another host.
      return link(token.href, `Image: ${token.text || token.href}`);
    case "text":
      return token.tokens ? nodes(token.tokens) : decoded(token.text);
    case "escape":
      return token.text;
    case "html":
      return token.block ? html`<p class="text">${token.raw.trimEnd()}</p>` : token.raw;
    default:
      return token.raw;
  }
}

/** @param {string} address @param {unknown} label */
function link(address, label) {
  const url = URL.parse(decoded(address));
  if (!url || !SAFE_PROTOCOLS.includes(url.protocol)) return label;
  return html`<a href=${url.href} title=${url.href} target="_blank" rel="noopener noreferrer">${label}</a>`;
}

/** @param {Tokens.Table} token */
function table({ header, rows }) {
  /** @param {Tokens.TableCell[]} cells */
  const row = (cells) => html`<tr>
    ${cells.map((cell) => html`<${cell.header ? "th" : "td"} style=${{ textAlign: cell.align }}>${nodes(cell.tokens)}<//>`)}
  </tr>`;
  return html`<div class="table"><table><thead>${row(header)}</thead><tbody>${rows.map(row)}</tbody></table></div>`;
}

/** @param {string} text */
function decoded(text) {
  return text.replace(/&(?:#(\d{1,6}|x[\da-f]{1,5})|([a-z]+));/gi, (entity, number, name) => {
    if (number) return String.fromCodePoint(Number(`0${number}`));
    return Object.hasOwn(ENTITIES, name) ? ENTITIES[name] : entity;
  });
}

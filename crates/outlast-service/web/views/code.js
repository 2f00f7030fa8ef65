// Code, and the arguments of calls.

import { revealed } from "../format.js";
import { html, useMemo } from "../view.js";
import { CopyButton } from "./widgets.js";

const LONGEST_COLOURED = 50_000;
const PLAIN = /^(|te?xt|md|markdown|csv|log|diff|html|xml)$/;
const HASH_COMMENTS = /^(py|python|sh|bash|zsh|shell|rb|ruby|toml|ya?ml|r|perl|dockerfile|make)$/;
const KEYWORDS = `as async await break case catch class const continue def do elif else enum export false False fn for
  from func function if impl import in interface let loop match mut new nil None null of pub return self static struct
  switch this throw trait true True try type use var while with yield`.split(/\s+/);

/** One rough grammar for all languages: comments, strings, numbers and common keywords. @param {string} comment */
function grammar(comment) {
  const string = /"(?:\\.|[^"\\\n])*"?|(?<![\w&<\\])'(?:\\.|[^'\\\n])*'|`[^`]*`/.source;
  const keyword = KEYWORDS.join("|");
  return new RegExp(
    `(?<comment>${comment})|(?<string>${string})|\\b(?:(?<number>\\d[\\w.]*)|(?<keyword>${keyword}))\\b`,
    "g",
  );
}
const [HASHED, SLASHED] = [grammar("(?<!\\S)#.*"), grammar("(?<!:)//.*|/\\*[^]*?(?:\\*/|$)")];

/** @param {string} text @param {string} language */
function coloured(text, language) {
  if (PLAIN.test(language) || text.length > LONGEST_COLOURED) return text;
  const pieces = [];
  let done = 0;
  for (const { 0: token, index, groups = {} } of text.matchAll(HASH_COMMENTS.test(language) ? HASHED : SLASHED)) {
    const kind = Object.keys(groups).find((name) => groups[name]);
    pieces.push(text.slice(done, index), html`<span class="token-${kind}">${token}</span>`);
    done = index + token.length;
  }
  return [...pieces, text.slice(done)];
}

/** @param {{text: string, language?: string}} props */
export function Code({ text, language = "" }) {
  const pieces = useMemo(() => coloured(text, language.toLowerCase()), [text, language]);
  return html`<pre><code>${pieces}</code></pre>`;
}

/** @param {{text: string, language?: string}} props */
export function CodeBlock({ text, language }) {
  return html`<div class="code-block">
    <header><span class="clipped">${language || "text"}</span><${CopyButton} text=${text} /></header>
    <${Code} text=${text} language=${language} />
  </div>`;
}

/** Every argument, in full. A string is shown as it is, and anything else as JSON. @param {{input: unknown}} props */
export function Arguments({ input }) {
  const isObject = typeof input === "object" && input !== null && !Array.isArray(input);
  const fields = Object.entries(isObject ? input : { input });
  if (fields.length === 0) return html`<p class="muted">No arguments</p>`;
  return html`<dl class="arguments">
    ${fields.map(([name, value]) => {
      const isText = typeof value === "string";
      const text = revealed(isText ? value : JSON.stringify(value, null, 2));
      const language = isText ? (name === "source" ? "js" : "") : "json";
      return html`<dt>${revealed(name)}</dt><dd><${Code} text=${text} language=${language} /></dd>`;
    })}
  </dl>`;
}

// From data to elements. Text is only ever added as text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {(Node | string)[]} children
 */
export function h(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const UNFINISHED = { interrupted: "Stopped.", stopped: "The agent ran out of steps.", completed: "", failed: "" };

/** The panels that have been opened or closed by hand, which a redraw must leave so. @type {Map<string, boolean>} */
const toggled = new Map();

/** @param {string} key @param {string} className @param {string} title @param {Node[]} content @param {boolean} isOpen */
function panel(key, className, title, content, isOpen) {
  const open = toggled.get(key) ?? isOpen;
  const summary = h("summary", { onclick: () => toggled.set(key, !details.open) }, title);
  /** @type {HTMLDetailsElement} */
  const details = h("details", { className, open }, summary, ...content);
  return details;
}

/** @param {Mark | null} mark */
const markOf = (mark) => h("span", { className: `mark ${mark ?? ""}` });

/** @param {Board} board */
const thumbnail = ({ cells }) => h("span", { className: "board small" }, ...cells.map((it) => h("span", {}, markOf(it))));

/** @param {Snapshot} board @param {(cell: number) => void} play */
export const cells = (board, play) =>
  board.cells.map((mark, cell) => {
    const disabled = board.turn !== "X" || !board.legal_moves.includes(cell);
    const className = board.winning_line?.includes(cell) ? "winning" : "";
    const ariaLabel = `Cell ${cell}${mark ? `: ${mark}` : ""}`;
    return h("button", { disabled, className, ariaLabel, onclick: () => play(cell) }, markOf(mark));
  });

/** @param {Row} row */
export function row({ kind, role, text, payload, turn_id }, isLive = false) {
  switch (kind) {
    case "reasoning":
      return panel(turn_id, "reasoning", "Thinking", [h("p", {}, text)], isLive);
    case "code_block": {
      const code = h("pre", {}, payload.code ?? "(too long to show)");
      const result = payload.error ? [h("pre", { className: "failed" }, payload.error)] : [];
      const title = payload.phase === "started" ? "Running a program" : payload.error ? "A program failed" : "Ran a program";
      return panel(`${turn_id} ${payload.call_id}`, "code", title, [code, ...result], false);
    }
    case "tool_call": {
      const outcome = payload.error ?? JSON.stringify(payload.output ?? null);
      const className = `tool ${payload.error ? "failed" : payload.phase}`;
      const title = `${payload.name}(${JSON.stringify(payload.args)})`;
      return panel(`${turn_id} ${payload.call_id}`, className, title, [h("pre", {}, outcome)], false);
    }
    case "message": {
      const note = payload.status && UNFINISHED[payload.status];
      const parts = [text && h("p", {}, text), note && h("small", {}, note), payload.board && thumbnail(payload.board)];
      return h("div", { className: `message ${role}` }, ...parts.flatMap((part) => part || []));
    }
  }
}

/** @param {Live} live */
export const thinking = ({ thoughts }) => thoughts.filter(Boolean).join("\n\n");

/** The rows that the running turn is about to store, and what the model is writing. @param {Live} live */
export function liveRows(live) {
  const text = thinking(live);
  const first = row({ kind: "reasoning", role: "assistant", turn_id: live.turnId, text, payload: {} }, true);
  const rest = [...live.calls.values()].map((it) => row(it));
  return [...(text ? [first] : []), ...rest, h("p", { className: "writing" }, live.prose)];
}

/** @param {Chat} chat @param {boolean} isCurrent */
export const chatLink = ({ id, title, model_label }, isCurrent) =>
  h("a", { href: `#${id}`, ariaCurrent: isCurrent ? "page" : null }, h("span", {}, title), h("small", {}, model_label));

/** @param {Pin} pin @param {() => void} onclick */
export const pinned = ({ board }, onclick) =>
  h("div", { className: "pin" }, thumbnail(board), h("button", { onclick }, "Fork from here"));

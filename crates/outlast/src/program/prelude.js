// Runs before each program. Values cross as JSON text, exactly or not at all.
// oxlint-disable-next-line no-unused-expressions
(emitCall, emitEnd) => {
  "use strict";
  const { parse, stringify } = JSON;
  const evaluate = eval; // oxlint-disable-line no-eval
  const MAX_DEPTH = 64;
  const MAX_LENGTH = 2 ** 22;

  const inexact = (what) => {
    throw new TypeError(`${what} cannot be written as JSON exactly`);
  };

  const write = (value, depth = 0) => {
    switch (typeof value) {
      case "boolean":
      case "bigint":
        return String(value);
      case "string":
        return value.isWellFormed() ? stringify(value) : inexact("Half of a surrogate pair");
      case "number":
        if (!Number.isFinite(value)) inexact(value);
        if (Number.isInteger(value) && !Number.isSafeInteger(value)) {
          inexact(`${value}, which is too large for a Number to hold every integer (use a BigInt),`);
        }
        return String(value);
      case "object":
        break;
      default:
        inexact(value === undefined ? "undefined" : `A ${typeof value}`);
    }
    if (value === null) return "null";
    if (depth >= MAX_DEPTH) inexact(`A value that contains itself, or is over ${MAX_DEPTH} deep,`);
    if (Array.isArray(value)) return `[${Array.from(value, (item) => write(item, depth + 1)).join(",")}]`;
    if (value instanceof Error) return write(describe(value), depth + 1);
    if (![null, Object.prototype].includes(Object.getPrototypeOf(value))) {
      inexact(`A ${value.constructor?.name}`);
    }
    const fields = Object.entries(value).filter(([, field]) => field !== undefined);
    return `{${fields.map(([name, field]) => `${write(name)}:${write(field, depth + 1)}`).join(",")}}`;
  };

  // As Promise.allSettled gives them.
  const describe = ({ name, code, message }) => ({ name, code, message });

  const digitsOf = (number) => number.replace(/[eE].*|[-.]/g, "").replace(/^0+|0+$/g, "");

  const read = (json) =>
    parse(json, (_, value, { source }) => {
      if (typeof value !== "number") return value;
      if (/^-?\d+$/.test(source)) return Number.isSafeInteger(value) ? value : BigInt(source);
      // Seventeen digits are enough to name any double, and some programs always write that many.
      if (![String(value), value.toPrecision(17)].map(digitsOf).includes(digitsOf(source))) {
        throw new RangeError(`The call succeeded, but its result has ${source}, which no Number holds exactly`);
      }
      return value;
    });

  const waiting = [];
  const callTool = (name, ...inputs) =>
    new Promise((resolve, reject) => {
      const [input = {}] = inputs;
      if (inputs.length > 1 || typeof input !== "object" || input === null || Array.isArray(input)) {
        throw new TypeError(`${name} takes exactly one object`);
      }
      emitCall(name, write(input));
      waiting.push({ resolve, reject });
    });
  const tools = new Proxy(Object.freeze({}), {
    // With a `then`, it would be taken for a promise.
    get: (_, name) => (typeof name === "string" && name !== "then" ? callTool.bind(null, name) : undefined),
  });

  let finishing;
  globalThis.finish = (value) => (finishing = callTool("finish", { value }));
  delete Math.random;

  // These walk an array without ever checking in, and a sparse one can be as long as it likes.
  for (const name of Object.getOwnPropertyNames(Array.prototype)) {
    const method = Array.prototype[name];
    if (["constructor", "length", "at", "push", "pop"].includes(name)) continue;
    Array.prototype[name] = function (...inputs) {
      if (this.length > MAX_LENGTH || (name === "concat" && inputs.some((it) => typeof it === "object" && it?.length > MAX_LENGTH)))
        throw new RangeError("The array is too long");
      return method.apply(this, inputs);
    };
  }

  const main = async (source) => {
    const program = evaluate(`(${source}\n)`);
    if (typeof program !== "function") throw new TypeError("`source` must be a function, as in `async (tools) => { … }`");
    const value = await program(tools);
    await finishing;
    return write(value ?? null);
  };

  const inWords = (error) => {
    if (!(error instanceof Error)) return `It threw ${error === null ? "null, or ran out of memory" : stringify(error)}`;
    const line = /<input>:(\d+)/.exec(error.stack ?? "")?.[1];
    return `${error.name}${error.code ? ` (${error.code})` : ""}: ${error.message}${line ? ` (line ${line})` : ""}`;
  };

  return {
    start(source) {
      main(source)
        .then((json) => emitEnd(true, json))
        .catch((error) => emitEnd(false, inWords(error).toWellFormed()))
        .catch(() => emitEnd(false, "It threw something that cannot be shown, or ran out of memory"));
    },
    settle(call, text, code) {
      const { resolve, reject } = waiting[call];
      try {
        if (code) throw Object.assign(new Error(text), { code });
        resolve(read(text));
      } catch (error) {
        reject(error);
      }
    },
  };
};

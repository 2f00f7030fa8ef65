// Holds requests against the types of OpenAI's or Anthropic's own SDK: check.mjs FORMAT FILE
import assert from "node:assert";
import { readFileSync } from "node:fs";
import Ajv from "ajv";
import { createGenerator } from "ts-json-schema-generator";

/** @type {Record<string, [string, string]>} */
const TYPES = {
  Chat: ["openai/resources/chat/completions/completions", "ChatCompletionCreateParamsStreaming"],
  Responses: ["openai/resources/responses/responses", "ResponseCreateParamsStreaming"],
  Messages: ["@anthropic-ai/sdk/resources/messages/messages", "MessageCreateParamsStreaming"],
};

const [format, file] = process.argv.slice(2);
const [module, type] = TYPES[format];
const path = `node_modules/${module}.d.ts`;
const schema = createGenerator({ path, skipTypeCheck: true }).createSchema(type);
const fits = new Ajv({ strict: false, logger: false }).compile(schema);

// OpenAI has no such field. It goes back only to a server that sent it, as aimock does.
const ECHOED = "reasoning_content";

/** @type {object[]} */
const requests = JSON.parse(readFileSync(file, "utf8"), (key, it) => (key === ECHOED ? undefined : it));
for (const request of requests) {
  assert(fits(request), JSON.stringify({ errors: fits.errors?.slice(-8), request }));
  assert(!fits({ ...request, nonsense: 1 }), "the schema takes anything");
}
console.log(`${format}: ${requests.length} requests fit ${type}`);

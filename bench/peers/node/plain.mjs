// The same loop with nothing recorded.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { callModel, callTool } from "./common.mjs";

async function run({ message }) {
  const messages = [{ role: "user", content: message }];
  for (;;) {
    const reply = await callModel(messages);
    if (!reply.tool_calls) return reply.content;
    messages.push(reply, ...reply.tool_calls.map(callTool));
  }
}

createServer({ keepAliveTimeout: 600_000 }, async (req, res) => {
  try {
    res.end(await run(await json(req)));
  } catch (error) {
    res.writeHead(500).end(String(error));
  }
}).listen({ host: "127.0.0.1", port: Number(process.env.PORT), backlog: 4096 });

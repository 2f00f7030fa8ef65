// A stdio server with bad habits. Its arguments choose more of them.
import { spawn } from "node:child_process";
import { appendFileSync, writeSync } from "node:fs";
import { createInterface } from "node:readline";

const has = (habit) => process.argv.includes(habit);
const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));

// As a launcher such as npx does, it has a child. This one never ends by itself.
const child = has("child") && spawn("sleep", ["120"], { stdio: "ignore" });
if (child) child.unref();

const tools = {
  pids: () => (child ? [process.pid, child.pid] : [process.pid]),
  shout: () => {
    // It blocks until someone has read it all.
    process.stderr._handle.setBlocking(true);
    for (let line = 0; line < 1024; line++) writeSync(2, "x".repeat(1023) + "\n");
    console.log("This line is not JSON.");
    return "heard";
  },
  die: () => {
    appendFileSync("effects", "died\n");
    process.exit(1);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (method === "initialize") {
    const serverInfo = { name: "odd", version: "1" };
    send({ id, result: { protocolVersion: "2024-11-05", capabilities: { tools: {} }, serverInfo } });
  } else if (method === "tools/list") {
    const listed = Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } }));
    send({ id, result: { tools: listed } });
  } else if (method === "tools/call") {
    const text = JSON.stringify(tools[params.name]());
    send({ id, result: { content: [{ type: "text", text }] } });
  } else if (id !== undefined) {
    if (has("brittle")) process.exit(1);
    send({ id, error: { code: -32601, message: "Method not found" } });
  }
}

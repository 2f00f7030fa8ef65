// The protocol's own client. Each line of input is a command, and each line of output what it saw.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const print = (line) => console.log(JSON.stringify(line));
const create = () => new HttpAgent({ url: process.argv.at(-1), threadId: "a" });
// It only warns of events that it cannot apply, and of fields that it does not know.
console.warn = (...words) => print({ warning: words.join(" ") });

let agent = create();
for await (const line of createInterface({ input: process.stdin })) {
  const { reload, abort, add = [], ...parameters } = JSON.parse(line);
  if (abort) {
    agent.abortRun();
    continue;
  }
  if (reload) agent = create();
  agent.addMessages(add);
  agent.runAgent(parameters, { onEvent: ({ event }) => print({ event }) }).then(
    () => print({ messages: agent.messages }),
    (error) => print({ messages: agent.messages, threw: String(error) }),
  );
}

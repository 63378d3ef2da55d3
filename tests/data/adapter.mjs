// An adapter in another language. It converts nothing, so it loses nothing.
// An argument makes it misbehave on a request that holds a redacted_thinking block.
import { createInterface } from "node:readline";

const fault = process.argv[2];
const answer = (value) => console.log(JSON.stringify(value));

for await (const line of createInterface({ input: process.stdin })) {
  const { op, request } = JSON.parse(line);
  const provoked = line.includes("redacted_thinking");
  if (op === "hello") answer({ result: { protocol: fault === "future" ? 2 : 1, name: "node", version: "1.0" } });
  else if (op !== "round_trip") answer({ unsupported: true });
  else if (provoked && fault === "garbage") console.log("\x1b[31m<not json>");
  else if (provoked && fault === "exit") process.exit(1);
  else if (!(provoked && fault === "hang")) answer({ result: { system: request.system, messages: request.messages } });
}

// An agent that keeps its whole history, while the proxy keeps each request in budget.
//
//   token-budget serve --max-tokens 60000
//   export ANTHROPIC_BASE_URL=http://127.0.0.1:8787
//   npm install && npm start -- "What does this project do?"
//
// Add --stream after the task to see the text as it is written.

import { readFile } from "node:fs/promises";
import path from "node:path";
import Anthropic from "@anthropic-ai/sdk";

const [task, flag] = process.argv.slice(2);

// The header is optional. With it, the run has an account and a status of its own.
const client = new Anthropic({ defaultHeaders: { "token-budget-conversation": `run-${Date.now()}` } });

const tools: Anthropic.Tool[] = [
  {
    name: "read_file",
    description: "Read a text file in the current folder.",
    input_schema: { type: "object", properties: { path: { type: "string" } }, required: ["path"] },
  },
];

async function run(call: Anthropic.ToolUseBlock): Promise<Anthropic.ToolResultBlockParam> {
  const result = { type: "tool_result", tool_use_id: call.id } as const;
  try {
    const file = path.resolve((call.input as { path: string }).path);
    if (!file.startsWith(process.cwd() + path.sep)) throw new Error("That is outside the folder.");
    return { ...result, content: await readFile(file, "utf8") };
  } catch (error) {
    return { ...result, content: String(error), is_error: true };
  }
}

async function ask(messages: Anthropic.MessageParam[]): Promise<Anthropic.Message> {
  const request = { model: "claude-opus-5-6", max_tokens: 4096, tools, messages };
  if (flag === "--stream") {
    return client.messages.stream(request).on("text", (text) => process.stdout.write(text)).finalMessage();
  }
  const reply = await client.messages.create(request);
  for (const block of reply.content) if (block.type === "text") process.stdout.write(block.text);
  return reply;
}

const messages: Anthropic.MessageParam[] = [{ role: "user", content: task }];
while (true) {
  const reply = await ask(messages);
  process.stdout.write("\n");
  const calls = reply.content.filter((block) => block.type === "tool_use");
  if (calls.length === 0) break;
  messages.push({ role: "assistant", content: reply.content });
  messages.push({ role: "user", content: await Promise.all(calls.map(run)) });
}

// Drives tests/apps/demo.py with the TypeScript SDK 1.x, which speaks the tasks of 2025-11-25.
// node mcp_client.mjs URL interview | start | resume ID
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CallToolResultSchema, ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [url, command, id] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(ElicitRequestSchema, async ({ params }) => ({
  action: "accept",
  content: { value: params.message.includes("age") ? 30 : "Ann" },
}));
await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`)));
await client.listTools();
const tasks = client.experimental.tasks;

if (command === "resume") {
  const listed = (await tasks.listTasks()).tasks.some((task) => task.taskId === id);
  console.log(listed, (await tasks.getTaskResult(id, CallToolResultSchema)).content[0].text);
} else {
  for await (const message of tasks.callToolStream({ name: command === "start" ? "outlast" : command, arguments: {} })) {
    if (message.type === "error") throw message.error;
    if (message.type === "result") console.log(message.result.content[0].text);
    if (message.type === "taskCreated" && command === "start") {
      console.log(message.task.taskId);
      break;
    }
  }
  if (command === "interview") console.log((await client.callTool({ name: "order", arguments: { count: 2 } })).structuredContent.count);
}
await client.close();

// Drives tests/apps/demo.py with @a2a-js/sdk: node a2a_client.mjs URL BINDING
import assert from "node:assert/strict";
import { Role, SendMessageRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory, ClientFactoryOptions } from "@a2a-js/sdk/client";

const [url, binding] = process.argv.slice(2);
const options = ClientFactoryOptions.createFrom(ClientFactoryOptions.default, { preferredTransports: [binding] });
const client = await new ClientFactory(options).createFromUrl(url);

const request = (text, fields, configuration) =>
  SendMessageRequest.fromJSON({
    message: { messageId: crypto.randomUUID(), role: Role.ROLE_USER, parts: [{ text }], ...fields },
    configuration,
  });
const skill = (skillId) => ({ metadata: { skillId } });
const textOf = (holder) => holder.parts[0].content.value;

let task = await client.sendMessage(request("go", skill("interview")));
for (const answer of ["Ann", "30"]) {
  assert.equal(task.status.state, TaskState.TASK_STATE_INPUT_REQUIRED);
  task = await client.sendMessage(request(answer, { taskId: task.id }));
}
console.log("turns:", textOf(task.artifacts[0]));

let reply = "";
for await (const { payload } of client.sendMessageStream(request("go", skill("slow")))) {
  if (payload.$case === "task" && payload.value.artifacts.length) reply = textOf(payload.value.artifacts[0]);
  if (payload.$case === "artifactUpdate") reply = (payload.value.append ? reply : "") + textOf(payload.value.artifact);
}
console.log("stream:", reply);

task = await client.sendMessage(request("go", skill("forever"), { returnImmediately: true }));
let last;
for await (const { payload } of client.resubscribeTask({ id: task.id })) {
  if (payload.$case === "task") await client.cancelTask({ id: task.id });
  last = payload.value;
}
assert.equal(last.status.state, TaskState.TASK_STATE_CANCELED);
console.log("subscribe and cancel: canceled");

// The JavaScript A2A SDK with the conformance fixtures, on every binding that it has, with webhooks, and with its
// PostgreSQL stores: `node a2a_js.mjs PORT GRPC_PORT DATABASE_URL`.

import { execFileSync } from "node:child_process";
import { randomBytes, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent, Role } from "@a2a-js/sdk";
import { createLegacyAwarePushNotificationSender } from "@a2a-js/sdk/compat/v0_3/server";
import { LegacyA2AService, legacyGrpcService } from "@a2a-js/sdk/compat/v0_3/server/grpc";
import { AgentEvent, DefaultRequestHandler } from "@a2a-js/sdk/server";
import { DatabasePushNotificationStore, DatabaseTaskStore } from "@a2a-js/sdk/server/database";
import { agentCardHandler, jsonRpcHandler, restHandler } from "@a2a-js/sdk/server/express";
import { A2AService, grpcService } from "@a2a-js/sdk/server/grpc";
import grpc from "@grpc/grpc-js";
import express from "express";
import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";

const [port, grpcPort, databaseUrl] = process.argv.slice(2);
const USERS = new Map([["Bearer ann-token", "ann"], ["Bearer bob-token", "bob"]]);
const SKILLS = ["echo", "count", "wait", "ask", "fail"].map((name) => `conformance_${name}`);
const PROCESS = randomBytes(4).toString("hex");

const contentOf = (message) => message.parts[0].content.value;

function updater(bus, taskId, contextId) {
  return {
    status(state, text) {
      const message = text && { messageId: randomUUID(), role: "ROLE_AGENT", parts: [{ text }], taskId, contextId };
      const status = { state: `TASK_STATE_${state}`, message, timestamp: new Date().toISOString() };
      bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
    },
    write(text, append = false) {
      const artifact = { artifactId: "reply", parts: [{ text }] };
      bus.publish(AgentEvent.artifactUpdate(TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact, append })));
    },
  };
}

async function perform([first, ...answers], update, signal) {
  const args = contentOf(first);
  update.status("WORKING");
  switch (first.metadata.skillId) {
    case "conformance_echo":
      update.write(args.text);
      break;
    case "conformance_count":
      for (let number = 1; number <= args.to; number++) {
        update.write(`${number} ${PROCESS}\n`, number > 1);
        if (number === 1) update.status("WORKING", "Under way.");
        await sleep(args.pause * 1000, null, { signal });
      }
      break;
    case "conformance_wait":
      await sleep(args.seconds * 1000, null, { signal });
      update.write("done");
      break;
    case "conformance_ask":
      if (answers.length < args.questions) return update.status("INPUT_REQUIRED", `Word ${answers.length + 1}?`);
      update.write(answers.map(contentOf).join(" "));
      break;
    case "conformance_fail":
      if (args.public) return update.status("FAILED", "The task failed, as it was asked to.");
      throw new Error("conformance-private-error");
  }
  update.status("COMPLETED");
}

const known = new Map();
const executor = {
  async execute({ taskId, contextId, task, userMessage }, bus) {
    const status = { state: "TASK_STATE_SUBMITTED", timestamp: new Date().toISOString() };
    const begun = { ...Task.fromJSON({ id: taskId, contextId, status }), history: [userMessage] };
    bus.publish(AgentEvent.task(task ? { ...task, status: begun.status } : begun));
    const said = [...(task?.history ?? []), userMessage].filter((it) => it.role === Role.ROLE_USER);
    const stop = new AbortController();
    known.set(taskId, { contextId, stop });
    try {
      const messages = new Map(said.map((it) => [it.messageId, it])).values();
      await perform([...messages], updater(bus, taskId, contextId), stop.signal);
    } catch (error) {
      if (!stop.signal.aborted) throw error;
    }
  },
  async cancelTask(taskId, bus) {
    updater(bus, taskId, known.get(taskId)?.contextId).status("CANCELED");
    known.get(taskId)?.stop.abort();
  },
};

const urls = { JSONRPC: `http://127.0.0.1:${port}/rpc`, "HTTP+JSON": `http://127.0.0.1:${port}/rest`, GRPC: `127.0.0.1:${grpcPort}` };
const card = AgentCard.fromJSON({
  name: "a2a-js",
  capabilities: { streaming: true, pushNotifications: true },
  skills: SKILLS.map((id) => ({ id })),
  supportedInterfaces: ["1.0", "0.3"].flatMap((protocolVersion) =>
    Object.entries(urls).map(([protocolBinding, url]) => ({ url, protocolBinding, protocolVersion })),
  ),
});

const migrate = `${import.meta.dirname}/node_modules/@a2a-js/sdk/dist/cli/a2a_db.js`;
execFileSync(process.execPath, [migrate, "upgrade", "--url", databaseUrl]);
const db = new Kysely({ dialect: new PostgresDialect({ pool: new pg.Pool({ connectionString: databaseUrl }) }) });
const webhooks = new DatabasePushNotificationStore(db);
const sender = createLegacyAwarePushNotificationSender(webhooks);
const requestHandler = new DefaultRequestHandler(card, new DatabaseTaskStore(db), executor, undefined, webhooks, sender);
const userOf = async (authorization) => ({ isAuthenticated: true, userName: USERS.get(authorization) });

const signedIn = (method, call) =>
  new grpc.ServerInterceptingCall(call, {
    start: (next) =>
      next({
        onReceiveMetadata(metadata, pass) {
          if (USERS.has(metadata.get("authorization")[0])) pass(metadata);
          else call.sendStatus({ code: grpc.status.UNAUTHENTICATED, details: "Sign in." });
        },
      }),
  });
const grpcServer = new grpc.Server({ interceptors: [signedIn] });
const overGrpc = { requestHandler, userBuilder: (call) => userOf(call.metadata.get("authorization")[0]) };
grpcServer.addService(A2AService, grpcService(overGrpc));
grpcServer.addService(LegacyA2AService, legacyGrpcService(overGrpc));

const userBuilder = (request) => userOf(request.headers.authorization);
const overHttp = { requestHandler, userBuilder, legacyCompat: { enabled: true } };
const app = express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use((request, response, next) => (USERS.has(request.headers.authorization) ? next() : response.sendStatus(401)))
  .use("/rpc", jsonRpcHandler(overHttp))
  .use("/rest", restHandler(overHttp));

grpcServer.bindAsync(urls.GRPC, grpc.ServerCredentials.createInsecure(), () => app.listen(port, "127.0.0.1"));

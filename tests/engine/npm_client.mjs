// Restate's own client, against the handlers in ingress.rs.
import assert from "node:assert/strict";
import { connect, rpc } from "@restatedev/restate-sdk-clients";

const ingress = connect({ url: process.argv.at(-1) });
const plain = { name: "Plain" };
const counter = { name: "Counter" };
const flow = { name: "Flow" };

assert.deepEqual(await ingress.serviceClient(plain).echo({ a: ["é"] }), { a: ["é"] });
assert.equal(await ingress.serviceClient(plain).nothing(), undefined);
await assert.rejects(ingress.serviceClient(plain).fail(418), { status: 418, message: /as asked/ });

const once = { idempotencyKey: "once" };
assert.equal(await ingress.objectClient(counter, "a/b é").add(2, rpc.opts(once)), 2);
assert.equal(await ingress.objectClient(counter, "a/b é").add(5, rpc.opts(once)), 2);
assert.equal(await ingress.objectClient(counter, "a/b é").key(), "a/b é");

const later = rpc.sendOpts({ idempotencyKey: "later", delay: 50 });
const sent = await ingress.objectSendClient(counter, "a/b é").add(3, later);
assert.equal(sent.status, "Accepted");
assert.equal(await ingress.result(sent), 5);

const approved = ingress.workflowClient(flow, "approved");
assert.equal((await approved.workflowSubmit()).status, "Accepted");
assert.equal((await approved.workflowSubmit()).status, "PreviouslyAccepted");
assert.equal((await approved.workflowOutput()).ready, false);
await ingress.resolveAwakeable(await approved.awakeable(), { ok: true });
assert.deepEqual(await approved.workflowAttach(), { ok: true });
assert.deepEqual(await approved.workflowOutput(), { ready: true, result: { ok: true } });

const refused = ingress.workflowClient(flow, "refused");
await refused.workflowSubmit();
await ingress.rejectAwakeable(await refused.awakeable(), "because");
await assert.rejects(refused.workflowAttach(), { status: 500, message: /because/ });

console.log("all passed");

// Consumes requests and publishes results. On any fault it exits, for its supervisor to start it again.

import { promisify } from "node:util";
import amqp from "amqplib";
import { openDatabase } from "./database.js";
import { charge, refundPart, reverse } from "./ledger.js";
import { die, setting } from "./process.js";
import { payOrReverseRequest, refundRequest, requestsIn } from "./records.js";

const HANDLERS = {
  "order.pay.queue": { read: payOrReverseRequest, decide: charge },
  "order.reverse.queue": { read: payOrReverseRequest, decide: reverse },
  "order.refund.queue": { read: refundRequest, decide: refundPart },
};
const MESSAGES_AT_ONCE = 8; // For each queue.

const brokerUrl = setting("BROKER_URL");
const pool = await openDatabase();
const connection = await amqp.connect(brokerUrl, { timeout: 30_000 });
connection.on("error", die);
connection.on("close", (error) => die(error ?? new Error("the broker closed the connection")));

const channel = await connection.createConfirmChannel();
channel.on("error", die);
// An unroutable result is confirmed too. Its return comes first, so the request stays unacknowledged.
channel.on("return", () => die(new Error("pay.result.queue is not bound: run `seckill setup`")));
const publish = promisify(channel.publish.bind(channel));

async function answer(queue, message) {
  if (message === null) throw new Error(`${queue} was deleted`);
  const { requests, faults } = requestsIn(message.content, HANDLERS[queue].read);
  if (faults.length > 0) {
    const letter = [queue, message.content, faults.join("; ")];
    await pool.query("INSERT INTO dead_letters (queue, body, cause) VALUES ($1, $2, $3)", letter);
    console.error(`${queue}: kept a dead letter: ${faults[0]}`);
  }
  for (const request of requests) {
    const result = await HANDLERS[queue].decide(pool, request);
    await publish("pay.result.exchange", "pay.result", Buffer.from(JSON.stringify(result)), {
      contentType: "application/json",
      persistent: true,
      mandatory: true,
    });
  }
  channel.ack(message); // Only now that every result is committed and confirmed.
}

// Seckill declares the queues. A declaration here would have to match its arguments exactly.
await channel.prefetch(MESSAGES_AT_ONCE);
for (const queue of Object.keys(HANDLERS)) {
  await channel.consume(queue, (message) => answer(queue, message).catch(die));
}
console.log("ready");

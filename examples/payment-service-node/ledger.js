// Decides requests. Each function returns the result record, and only after its commit.

import { randomUUID } from "node:crypto";
import { withOrderLocked } from "./database.js";

const CHARGED = 0;
const DECLINED = 1;
const VOIDED = 2;
const REFUNDED = 3;
const REPORT = 5;

// Of the order $1.
const REFUNDED_IN_PARTS = "(SELECT coalesce(sum(amount), 0) FROM refunds WHERE order_sn = $1 AND failure IS NULL)";

export function charge(pool, request) {
  const { orderSn, attempt } = request;
  return withOrderLocked(pool, orderSn, async (db) => {
    // A decline is stored too, or its repeat after a top-up would charge for a closed order.
    const key = [orderSn, attempt];
    const stored = await row(db, "SELECT result FROM outcomes WHERE order_sn = $1 AND attempt = $2", key);
    if (stored) return stored.result;

    const result = { orderSn, attempt, ...(await decide(db, request)) };
    await db.query("INSERT INTO outcomes VALUES ($1, $2, $3)", [...key, result]);
    return result;
  });
}

async function decide(db, { orderSn, userId, amount }) {
  const earlier = await paymentOf(db, orderSn);
  if (earlier?.state === "charged") return { status: CHARGED, paymentRef: earlier.payment_ref };
  if (earlier) return { status: DECLINED, errorMessage: "order_reversed" };

  const debit = await db.query(
    "UPDATE accounts SET balance = balance - $2 WHERE user_id = $1 AND balance >= $2",
    [userId, amount],
  );
  if (debit.rowCount === 0) {
    const known = await row(db, "SELECT 1 FROM accounts WHERE user_id = $1", [userId]);
    return { status: DECLINED, errorMessage: known ? "insufficient_balance" : "user_not_found" };
  }
  const paymentRef = randomUUID();
  await db.query("INSERT INTO payments VALUES ($1, 'charged', $2, $3, $4)", [orderSn, userId, amount, paymentRef]);
  return { status: CHARGED, paymentRef };
}

export function reverse(pool, { orderSn, userId, amount, refunds }) {
  return withOrderLocked(pool, orderSn, async (db) => {
    // Their own requests travel on another queue, and this one may have overtaken them.
    for (const part of refunds) await refundOnce(db, orderSn, part);

    const payment = await paymentOf(db, orderSn);
    if (!payment) {
      // The pay request may still be on its way. This marker declines it.
      await db.query("INSERT INTO payments VALUES ($1, 'voided', $2, $3)", [orderSn, userId, amount]);
    } else if (payment.state === "charged") {
      // Gives back what is left of what was taken, whatever the request says.
      const giveBack = `UPDATE accounts SET balance = balance + $3 - ${REFUNDED_IN_PARTS} WHERE user_id = $2`;
      await db.query(giveBack, [orderSn, payment.user_id, payment.amount]);
      await db.query("UPDATE payments SET state = 'refunded' WHERE order_sn = $1", [orderSn]);
    }
    if (!payment?.payment_ref) return { orderSn, status: VOIDED };
    // Once an order has had a report, every later change needs one.
    const standing = await report(db, orderSn);
    return standing.refunds.length > 0 ? standing : { orderSn, status: REFUNDED, paymentRef: payment.payment_ref };
  });
}

export function refundPart(pool, request) {
  return withOrderLocked(pool, request.orderSn, async (db) => {
    await refundOnce(db, request.orderSn, request);
    return report(db, request.orderSn);
  });
}

async function refundOnce(db, orderSn, { number, refund, paidOutside }) {
  if (await row(db, "SELECT 1 FROM refunds WHERE order_sn = $1 AND number = $2", [orderSn, number])) return;

  const isLeft = `state = 'charged' AND amount - ${REFUNDED_IN_PARTS} >= $2`;
  const payment = await row(db, `SELECT *, ${isLeft} AS is_left FROM payments WHERE order_sn = $1`, [orderSn, refund]);
  let failure = null;
  if (!payment?.payment_ref) failure = "not_charged";
  else if (!payment.is_left) failure = "more_than_is_left";

  await db.query("INSERT INTO refunds VALUES ($1, $2, $3, $4)", [orderSn, number, refund, failure]);
  if (!failure && !paidOutside) {
    await db.query("UPDATE accounts SET balance = balance + $2 WHERE user_id = $1", [payment.user_id, refund]);
  }
}

// Each report answers a request, which Seckill resends, so this service need not repeat one until its receipt.
async function report(db, orderSn) {
  const payment = await paymentOf(db, orderSn);
  const whole = payment?.state === "refunded";
  const { parts } = await row(db, `SELECT ${REFUNDED_IN_PARTS} AS parts`, [orderSn]);
  const { rows } = await db.query("SELECT number, failure FROM refunds WHERE order_sn = $1 ORDER BY number", [orderSn]);
  return {
    orderSn,
    status: REPORT,
    revision: rows.length + (whole ? 1 : 0), // Rises with each change, since rows are only ever added.
    paymentRef: payment?.payment_ref,
    refundedAmount: whole ? payment.amount : parts,
    refundStatus: whole ? "succeeded" : null,
    refunds: rows.map(({ number, failure }) => ({ number, status: failure ? "failed" : "succeeded", reason: failure })),
  };
}

function paymentOf(db, orderSn) {
  return row(db, "SELECT * FROM payments WHERE order_sn = $1", [orderSn]);
}

async function row(db, query, values) {
  return (await db.query(query, values)).rows[0];
}

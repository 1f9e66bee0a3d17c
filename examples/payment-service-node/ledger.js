// Decides requests. Each function returns the result record, and only after its commit.

import { randomUUID } from "node:crypto";
import { withOrderLocked } from "./database.js";

const CHARGED = 0;
const DECLINED = 1;
const VOIDED = 2;
const REFUNDED = 3;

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

export function reverse(pool, { orderSn, userId, amount }) {
  return withOrderLocked(pool, orderSn, async (db) => {
    const payment = await paymentOf(db, orderSn);
    if (!payment) {
      // The pay request may still be on its way. This marker declines it.
      await db.query("INSERT INTO payments VALUES ($1, 'voided', $2, $3)", [orderSn, userId, amount]);
    } else if (payment.state === "charged") {
      // Gives back what was taken, whatever the request says.
      const taken = [payment.user_id, payment.amount];
      await db.query("UPDATE accounts SET balance = balance + $2 WHERE user_id = $1", taken);
      await db.query("UPDATE payments SET state = 'refunded' WHERE order_sn = $1", [orderSn]);
    }
    return payment?.payment_ref
      ? { orderSn, status: REFUNDED, paymentRef: payment.payment_ref }
      : { orderSn, status: VOIDED };
  });
}

function paymentOf(db, orderSn) {
  return row(db, "SELECT * FROM payments WHERE order_sn = $1", [orderSn]);
}

async function row(db, query, values) {
  return (await db.query(query, values)).rows[0];
}

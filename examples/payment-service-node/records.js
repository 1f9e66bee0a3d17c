// Reads requests from a message body.

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
const MONEY = /^\d{1,16}(\.\d{1,2})?$/;
const MAX_INTEGER = 2 ** 31 - 1;

/** Returns the valid requests of a body and what is wrong with the rest: one bad record stops no other. */
export function requestsIn(body, read) {
  let parsed;
  try {
    parsed = JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(body));
  } catch {
    return { requests: [], faults: ["the body is not UTF-8 JSON"] };
  }
  const requests = [];
  const faults = [];
  for (const [index, record] of (Array.isArray(parsed) ? parsed : [parsed]).entries()) {
    try {
      if (!isReceipt(record)) requests.push(read(record));
    } catch (error) {
      faults.push(`record ${index + 1}: ${error.message}`);
    }
  }
  return { requests, faults };
}

/** Returns the amount as a decimal string. PostgreSQL does all the arithmetic. */
export function money(value) {
  // A JSON number keeps its cents only up to 15 digits.
  const text = typeof value === "number" && value < 1e13 ? String(value) : value;
  if (typeof text !== "string" || !MONEY.test(text)) {
    throw new Error("amount must be a decimal, not negative, with at most two places");
  }
  return text;
}

export function payOrReverseRequest(record) {
  const { userId, amount, attempt, refunds } = record ?? {};
  const orderSn = orderNumber(record?.orderSn);
  const user = Number.isSafeInteger(userId) ? String(userId) : userId;
  if (typeof user !== "string" || !/^[^\0]{1,255}$/u.test(user) || !user.isWellFormed()) {
    throw new Error("userId must be text of 1 to 255 characters");
  }
  return {
    orderSn,
    userId: user,
    amount: money(amount),
    attempt: positiveInteger("attempt", attempt ?? 1),
    refunds: (refunds ?? []).map(numberedRefund),
  };
}

export function refundRequest(record) {
  return { orderSn: orderNumber(record?.orderSn), ...numberedRefund(record) };
}

/** Seckill answers each report with one, on the reverse queue. It needs no answer. */
function isReceipt(record) {
  return record?.received !== undefined && record.amount === undefined;
}

function numberedRefund({ number, refund, paidOutside }) {
  return { number: positiveInteger("number", number), refund: money(refund), paidOutside: paidOutside === true };
}

function orderNumber(value) {
  if (typeof value !== "string" || !UUID.test(value)) throw new Error("orderSn must be a UUID");
  return value.toLowerCase();
}

function positiveInteger(name, value) {
  if (!Number.isInteger(value) || value < 1 || value > MAX_INTEGER) {
    throw new Error(`${name} must be a positive integer`);
  }
  return value;
}

// Reads pay and reverse records from a message body.

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
const MONEY = /^\d{1,16}(\.\d{1,2})?$/;
const MAX_ATTEMPT = 2 ** 31 - 1;

/** Returns the valid requests of a body and what is wrong with the rest: one bad record stops no other. */
export function requestsIn(body) {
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
      requests.push(request(record));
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

function request(record) {
  const { orderSn, userId, amount, attempt } = record ?? {};
  if (typeof orderSn !== "string" || !UUID.test(orderSn)) {
    throw new Error("orderSn must be a UUID");
  }
  const user = Number.isSafeInteger(userId) ? String(userId) : userId;
  if (typeof user !== "string" || !/^[^\0]{1,255}$/u.test(user) || !user.isWellFormed()) {
    throw new Error("userId must be text of 1 to 255 characters");
  }
  const nth = attempt ?? 1;
  if (!Number.isInteger(nth) || nth < 1 || nth > MAX_ATTEMPT) {
    throw new Error("attempt must be a positive integer");
  }
  return { orderSn: orderSn.toLowerCase(), userId: user, amount: money(amount), attempt: nth };
}

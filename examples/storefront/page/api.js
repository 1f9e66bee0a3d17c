// Seckill's API as a buyer's browser calls it. Each tab keeps its own token, so each tab is another buyer.

sessionStorage.session ??= await (await fetch("session", { method: "POST" })).text();
export const session = JSON.parse(sessionStorage.session);

export const sleep = (seconds) => new Promise((done) => setTimeout(done, seconds * 1000));

export class Refusal extends Error {}

// A request that got no answer may have been carried out. Its Idempotency-Key makes it safe to send again.
export async function call(method, path, body) {
  const headers = { Authorization: `Bearer ${session.token}` };
  if (body) Object.assign(headers, { "Content-Type": "application/json", "Idempotency-Key": crypto.randomUUID() });
  for (let tries = 1; tries <= 5; tries++) {
    const options = { method, headers, body: body && JSON.stringify(body) };
    const answer = await fetch(`${session.api}/api/${path}`, options).catch(() => null);
    if (answer?.ok) {
      sessionStorage.accepted = true;
      return answer.json();
    }
    if (answer?.status === 401) {
      const wasKept = sessionStorage.accepted;
      sessionStorage.clear();
      if (wasKept) location.replace(location.pathname); // The token has expired, so start again.
    }
    if (answer && answer.status !== 429 && answer.status < 500) throw new Refusal((await answer.json()).detail);
    await sleep(tries * (0.5 + Math.random()));
  }
  throw new Refusal("The shop is not answering. Try again in a moment.");
}

// With no token, so that a cache in front of Seckill can answer the crowd.
export async function readDrop(id) {
  const answer = await fetch(`${session.api}/api/drops/${id}`, { cache: "no-store" });
  if (!answer.ok) throw new Refusal((await answer.json()).detail);
  return answer.json();
}

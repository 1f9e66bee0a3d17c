// Seckill's API as a buyer's browser calls it. A tab keeps its token, and so its buyer, for as long as it is open.

const TRIES = 3;
const ANSWER_SECONDS = 10;

export const sleep = (seconds) => new Promise((done) => setTimeout(done, seconds * 1000));

// Seckill said no, and did nothing. Any other error leaves open whether a request was carried out.
export class Refusal extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

async function send(url, options) {
  const answer = await fetch(url, { ...options, cache: "no-store", signal: AbortSignal.timeout(ANSWER_SECONDS * 1000) });
  if (answer.ok) return answer.json();
  if (answer.status === 429 || answer.status >= 500) throw new Error(`The answer was ${answer.status}.`);
  throw new Refusal(await answer.json());
}

// From the shop's back end: where Seckill is, what is on sale, and the buyer's token.
export async function session() {
  sessionStorage.session ??= JSON.stringify(await send("session", { method: "POST" }));
  return JSON.parse(sessionStorage.session);
}

export async function becomeAnotherBuyer() {
  sessionStorage.session = JSON.stringify(await send("session?new", { method: "POST" }));
  location.reload();
}

// With no token, so that a cache in front of Seckill can answer the crowd.
export async function readPublic(path) {
  return send(`${(await session()).api}/api/${path}`);
}

export async function read(path, options = {}) {
  const { api, token } = await session();
  try {
    return await send(`${api}/api/${path}`, { ...options, headers: { ...options.headers, Authorization: `Bearer ${token}` } });
  } catch (error) {
    if (error.problem?.code === "unauthorized") delete sessionStorage.session; // The next call asks for a new token.
    throw error;
  }
}

// A request that got no answer may have been carried out. Its Idempotency-Key makes it safe to send again.
export async function post(path, body, key) {
  const headers = body && { "Content-Type": "application/json", "Idempotency-Key": key };
  for (let tries = 1; ; tries++) {
    try {
      return await read(path, { method: "POST", headers, body: body && JSON.stringify(body) });
    } catch (error) {
      if (error instanceof Refusal || tries === TRIES) throw error;
      await sleep(tries * (0.25 + Math.random() / 2));
    }
  }
}

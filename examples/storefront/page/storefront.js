// Keeps a copy of what Seckill knows, and carries out what the buyer asks for.

import { becomeAnotherBuyer, post, read, readPublic, Refusal, session, sleep } from "./api.js";
import { checkDraw } from "./draw.js";
import { render } from "./render.js";
import { fingerprint, view } from "./view.js";

const POLL_SECONDS = 2;
const CARD_PAGE_SECONDS = 8;
const DOUBLE_CLICK_SECONDS = 0.6; // Buttons rest this long after an action, so that a second click hits nothing.

const address = new URLSearchParams(location.search);
const state = { drops: [], extras: [], orders: [], entries: [], savedCards: [], added: new Set(), busy: false, backFromCheckout: address.get("order") };
const addressForm = document.querySelector("#address");
let page;
let clockError = 0;
let wake = () => {};

function show() {
  const now = Date.now() + clockError;
  render((page = view(state, now)), state, now);
}

// Reading

// Answers can overtake each other, so the higher version wins.
function keep(documents) {
  for (const document of documents) {
    const [kept, id] = document.entryId ? [state.entries, "entryId"] : [state.orders, "orderSn"];
    const index = kept.findIndex((each) => each[id] === document[id]);
    if (index < 0) kept.push(document);
    else if (document.version >= kept[index].version) kept[index] = document;
  }
}

// Seckill refuses to show an unlisted item, or a drop with no listed item. The page leaves those out.
async function readListed(kind, ids) {
  const unlessUnlisted = (error) => (error.problem ? [] : Promise.reject(error));
  return (await Promise.all(ids.map((id) => readPublic(`${kind}/${id}`).catch(unlessUnlisted)))).flat();
}

// Checkout comes back without the drop in its address, so the tab remembers the last one that it could show.
async function readDrop(ids) {
  const id = address.get("drop") ?? sessionStorage.drop ?? String(ids[0]);
  try {
    const drop = await readPublic(`drops/${encodeURIComponent(id)}`);
    sessionStorage.drop = drop.id;
    return drop;
  } catch (error) {
    if (!error.problem) throw error;
    state.drops = await readListed("drops", ids);
    const [first] = state.drops;
    if (!first) throw error;
    state.unknownDrop ??= address.get("drop");
    address.set("drop", first.id);
    history.replaceState(null, "", `?${address}`);
    sessionStorage.drop = first.id;
    return first;
  }
}

async function refresh() {
  const { drops, extras, buyer, countries = [] } = await session();
  Object.assign(state, { buyer, countries });
  if (state.drops.length < drops.length) state.drops = await readListed("drops", drops);
  const onOffer = await readListed("goods", extras);
  // In this order, an entry is never older than its item's stock, and a served entry's order is always there.
  const drop = await readDrop(drops);
  if (drop.items.length) clockError = Date.parse(drop.items[0].serverTime) - Date.now();
  const entries = await read("entries");
  const orders = await read("orders");
  const needsCard = [...drop.items, ...onOffer].some(({ requiresCard }) => requiresCard);
  // Cards live with payments. While that is away, the rest of the page still moves on.
  const cards = needsCard && (await read(`users/${buyer}/cards`).catch(() => null));
  Object.assign(state, { drop, extras: onOffer, savedCards: cards?.items ?? state.savedCards });
  keep([...entries.items, ...orders.items]);
  const newest = [...state.entries, ...state.orders].find(({ metadata }) => metadata?.drop === String(drop.id));
  state.chosen ??= Number(sessionStorage[`size${drop.id}`] ?? newest?.metadata.size ?? 0);
}

// While an order is on its way, Seckill holds this read and answers as soon as the order moves on.
async function nextChange() {
  const moving = state.orders.find(({ status }) => ["pending", "reversing"].includes(status));
  if (moving) keep([await read(`orders/${moving.orderSn}?wait=${POLL_SECONDS}`)]);
  else await sleep(POLL_SECONDS);
}

async function follow() {
  for (;;) {
    const woken = new Promise((done) => (wake = done));
    state.outage = await refresh().catch((error) => error);
    show();
    await Promise.race([woken, nextChange().catch(() => sleep(POLL_SECONDS))]);
  }
}

// Acting

// Seckill never reads an order's metadata. view.js and draw.js do.
function detailsOf(items) {
  const [{ id, drawCommitment, startsAt, currency }] = items;
  const metadata = { drop: String(state.drop.id), size: String(id) };
  if (drawCommitment && Date.now() + clockError < Date.parse(startsAt)) metadata.commitment = drawCommitment;
  for (const item of items) metadata[`name${item.id}`] = item.name;
  const { paysWith, countries } = page.offer;
  if (!paysWith) return { metadata };
  const shipTo = countries.length ? Object.fromEntries(new FormData(addressForm)) : undefined;
  return { metadata: { ...metadata, card: paysWith.name, currency }, cardToken: paysWith.token, shipTo };
}

// Each gives the path and body of its request. `id` is that of the order or entry whose button was pressed.
const requests = {
  buy: () => ["orders", { lineItems: page.offer.items.map(({ id }) => ({ goodsId: id, quantity: 1 })), ...detailsOf(page.offer.items) }],
  enter: () => ["entries", { goodsId: page.size.id, ...detailsOf([page.size]) }],
  cancelEntry: (id) => [`entries/${id}/cancel`],
  cancelOrder: (id) => [`orders/${id}/cancel`],
  payAgain: (id) => [`orders/${id}/pay`],
  saveCard: () => [`users/${state.buyer}/cards`],
};

// The provider's page takes the card's number, and sends the buyer back here.
async function goToSave({ cardId }) {
  sessionStorage[`size${state.drop.id}`] = page.size.id;
  const { setupUrl } = await read(`users/${state.buyer}/cards/${cardId}?wait=${CARD_PAGE_SECONDS}`);
  if (!setupUrl) throw new Refusal({ detail: "The page for your card is not ready. Try again in a moment." });
  location.assign(setupUrl);
}

async function act(action, id) {
  if (state.busy) return;
  if (action === "checkOut") return location.assign(state.orders.find(({ orderSn }) => orderSn === id).paymentUrl);
  if (["buy", "enter"].includes(action) && !addressForm.hidden && !addressForm.reportValidity()) return;
  const [path, body] = requests[action](id);
  const attempt = { request: JSON.stringify([path, body]), fingerprint: fingerprint(state) };
  // Trying again after a lost answer must not make a second order, so it uses the same key.
  const last = state.failure;
  attempt.key = last?.request === attempt.request && last.fingerprint === attempt.fingerprint ? last.key : crypto.randomUUID();
  Object.assign(state, { busy: true, failure: null, unknownDrop: null });
  show();
  try {
    const answer = await post(path, body, attempt.key);
    if (answer.cardId) await goToSave(answer);
    else keep([answer]);
    show();
    document.querySelector(`#yours [data-key="${answer.entryId ?? answer.orderSn}"] h2`)?.focus();
  } catch (error) {
    state.failure = { ...attempt, problem: error.problem };
  }
  wake();
  await sleep(DOUBLE_CLICK_SECONDS);
  state.busy = false;
  show();
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".buttons button")) act(target.dataset.key, target.closest("article").dataset.key);
});

document.addEventListener("change", ({ target }) => {
  if (target.form === addressForm) return;
  const id = Number(target.value);
  if (target.name === "size") state.chosen = id;
  else state.added[target.checked ? "add" : "delete"](id);
  if (state.failure?.problem) state.failure = null;
  show();
});

document.querySelector("#check").addEventListener("click", async () => {
  const check = (state.drawCheck = { goodsId: page.size.id, verdict: "Checking…" });
  check.verdict = await checkDraw(page.draw).catch(() => "The list of entries could not be read. Try again.");
});

document.querySelector("footer button").addEventListener("click", () => becomeAnotherBuyer().catch((error) => (state.outage = error)));

setInterval(show, 200);
follow();

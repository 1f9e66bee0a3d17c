import { Refusal, call, readDrop, session, sleep } from "./api.js";
import { isOpen, standing } from "./standing.js";

const $ = (selector) => document.querySelector(selector);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Checkout comes back without the drop in its address, so the tab remembers it.
sessionStorage.drop = new URLSearchParams(location.search).get("drop") ?? sessionStorage.drop ?? session.drops[0];
const dropId = Number(sessionStorage.drop);

let drop, chosen, busy;
let mine = {}; // The buyer's entry and order. Replaced whole, so that a late answer to an older poll can be told.
let clockError = 0;
const now = () => Date.now() + clockError;
const item = () => drop.items.find(({ id }) => id === chosen) ?? drop.items[0];

const actions = {
  buy: async () => ({ order: await call("POST", "orders", { goodsId: item().id }) }),
  enter: async () => ({ entry: await call("POST", "entries", { goodsId: item().id }) }),
  cancelEntry: async () => ({ entry: await call("POST", `entries/${mine.entry.entryId}/cancel`) }),
  cancelOrder: async () => ({ ...mine, order: await call("POST", `orders/${mine.order.orderSn}/cancel`) }),
  payAgain: async () => ({ ...mine, order: await call("POST", `orders/${mine.order.orderSn}/pay`) }),
  checkOut: async () => (location.assign(mine.order.paymentUrl), mine),
};

async function act(name) {
  busy = true;
  render();
  await reporting(async () => (mine = await actions[name]()));
  busy = false;
  render();
}

async function reporting(step) {
  try {
    await step();
    $("#trouble").textContent = "";
  } catch (error) {
    $("#trouble").textContent = error instanceof Refusal ? error.message : "The shop is not answering.";
  }
}

async function loadDrop() {
  drop = await readDrop(dropId);
  if (!drop.items.length) throw new Refusal("Nothing of this drop is on show yet.");
  clockError = Date.parse(drop.items[0].serverTime) - Date.now();
}

async function loadMine() {
  const newest = async (path) =>
    (await call("GET", path)).items.find(({ goodsId }) => drop.items.some(({ id }) => id === goodsId));
  const entry = await newest("entries");
  const order = await newest("orders");
  mine = { entry, order };
  chosen = (entry?.status === "waiting" ? entry : (order ?? entry))?.goodsId;
}

// Each request is held by the server until something changes, or the seconds have passed.
async function nextOf({ entry, order }) {
  if (isOpen(order)) {
    const until = ["pending", "reversing"].includes(order.status) ? "" : "&until=final";
    return { entry, order: await call("GET", `orders/${order.orderSn}?wait=3${until}`) };
  }
  if (entry?.status !== "waiting") return sleep(0.2);
  entry = await call("GET", `entries/${entry.entryId}?wait=3`);
  return { entry, order: entry.orderSn && (await call("GET", `orders/${entry.orderSn}`)) };
}

async function followMine() {
  for (;;) {
    const asked = mine;
    const next = await nextOf(asked).catch(() => sleep(2));
    if (next && mine === asked) mine = next;
  }
}

function render() {
  const shown = item();
  const view = standing({ item: shown, ...mine }, now());
  const money = shown.currency ? { style: "currency", currency: shown.currency } : { minimumFractionDigits: 2 };
  const price = new Intl.NumberFormat(undefined, money).format(shown.price);
  document.documentElement.dataset.line = shown.line;
  write("#kind", shown.line === "raffle" ? "Raffle" : "First come");
  write("#name", drop.name);
  write("#terms", drop.limitPerUser ? `${price} · ${drop.limitPerUser} per person, across all sizes` : price);
  write("#headline", view.headline);
  write("#detail", view.detail);
  $("#standing").classList.toggle("good", Boolean(view.good));
  renderSizes(shown);
  renderClock(...(view.clock ?? []));
  for (const id of ["primary", "secondary"]) {
    const [label = "", action] = view[id] ?? [];
    write(`#${id}`, label);
    Object.assign($(`#${id}`), { hidden: !action, disabled: Boolean(busy), onclick: () => act(action) });
  }
  $("#fairness").hidden = !shown.drawCommitment;
  write("#commitment", shown.drawCommitment ?? "");
  write("#seed", shown.drawSeed ?? "secret until the draw");
  write("#entry", mine.entry?.entryId ?? "none");
}

// Only on a change, or a screen reader would announce it again and a selection would be lost.
function write(selector, text) {
  if ($(selector).textContent !== text) $(selector).textContent = text;
}

function renderSizes(shown) {
  $("#sizes").disabled = isOpen(mine.order) || mine.order?.status === "paid" || mine.entry?.status === "waiting";
  for (const { id, name, stock, waiting, line, drawSeed } of drop.items) {
    if (!$(`#size-${id}`)) {
      const label = element("label", { id: `size-${id}` });
      const radio = element("input", { type: "radio", name: "size", onchange: () => ((chosen = id), render()) });
      label.append(radio, name.replace(`${drop.name}, `, ""), element("small"));
      $("#sizes div").append(label);
    }
    $(`#size-${id} input`).checked = id === shown.id;
    const crowd = line === "raffle" && !drawSeed ? `${waiting} entered` : waiting && `${waiting} waiting`;
    write(`#size-${id} small`, crowd || (stock ? `${stock} left` : "sold out"));
  }
}

function renderClock(until, label) {
  $("#clock").hidden = !until;
  if (!until) return;
  const left = Math.max(0, Math.ceil((Date.parse(until) - now()) / 1000));
  const parts = [Math.floor(left / 3600), Math.floor(left / 60) % 60, left % 60].slice(left < 3600 ? 1 : 0);
  write("#clock time", parts.map((part) => String(part).padStart(2, "0")).join(":"));
  write("#clock span", label);
}

await reporting(async () => {
  await loadDrop();
  await loadMine();
  render();
  setInterval(render, 200);
  setInterval(() => loadDrop().catch(() => {}), 2000); // The next one may get through.
  followMine();
  for (const { id, name } of await Promise.all(session.drops.map(readDrop))) {
    $("#drops").append(element("a", { href: `?drop=${id}`, textContent: name, ariaCurrent: id === dropId ? "page" : null }));
  }
});

// All that the page says and offers, derived from the drop and from the buyer's orders and entries.
// Each state has a headline that says what happened, and a detail that says what to do.
// A button names an action of storefront.js.

export function view(state, now) {
  const { drop, orders, entries } = state;
  const size = drop?.items.find(({ id }) => id === state.chosen) ?? drop?.items[0];
  const shop = { ...state, size, now, items: [...(drop?.items ?? []), ...state.extras] };
  // A served entry is shown as its order.
  const cards = [
    ...orders.map((order) => orderCard(order, shop)),
    ...entries.filter(({ status }) => status !== "served").map((entry) => entryCard(entry, shop)),
  ];
  return {
    size,
    title: drop?.name ?? "Loading…",
    kind: size ? (size.line === "raffle" ? "Raffle" : "First come") : "",
    terms: size ? terms(shop) : "",
    sizes: (drop?.items ?? []).map((item) => ({ id: item.id, label: item.name.replace(`${drop.name}, `, ""), note: supply(item) })),
    offer: size ? offer(shop) : { headline: drop ? "Nothing is on show" : "", detail: drop ? "Come back later." : "" },
    cards: cards.sort((a, b) => b.createdAt.localeCompare(a.createdAt)),
    trouble: trouble(shop),
    draw: size?.drawCommitment && { item: size, entry: entries.find(({ goodsId }) => goodsId === size.id) },
  };
}

// Money is counted in whole cents.
const cents = (amount) => Math.round(Number(amount ?? 0) * 100);

function money(inCents, currency) {
  const options = currency ? { style: "currency", currency } : { minimumFractionDigits: 2 };
  return new Intl.NumberFormat(undefined, options).format(inCents / 100);
}

function terms({ size, drop }) {
  const shipping = size.shipping && (cents(size.shipping) ? ` + ${money(cents(size.shipping), size.currency)} shipping` : ", free shipping");
  const limit = drop.limitPerUser && ` · ${drop.limitPerUser} per person, across all sizes`;
  return `${money(cents(size.price), size.currency)}${shipping ?? ""}${limit ?? ""}`;
}

function supply({ stock, waiting, line, drawSeed }) {
  if (line === "raffle" && !drawSeed) return `${waiting} entered`;
  return waiting ? `${waiting} waiting` : stock ? `${stock} left` : "sold out";
}

// What a buyer quotes to support. Staff can search for it.
const shortNumber = (id) => id.slice(-8);

// An item may have been unlisted since it was ordered. So the page keeps its name in the order's metadata.
function nameOf(goodsId, { metadata, lineItems }, { items }) {
  const sku = lineItems?.find((lineItem) => lineItem.goodsId === goodsId)?.sku;
  return items.find(({ id }) => id === goodsId)?.name ?? metadata?.[`name${goodsId}`] ?? sku ?? `Item ${goodsId}`;
}

// What the buyer can do with the chosen size

const isOnSale = ({ line, stock, waiting }) => line !== "raffle" && stock && !waiting;

function offer(shop) {
  const { size, now } = shop;
  const early = now < Date.parse(size.startsAt);
  if (size.calledOff) return { headline: "The raffle was called off", detail: "There will be no draw, and nobody is charged." };
  if (now >= Date.parse(size.endsAt)) return { headline: "The sale has ended", detail: "No more orders are taken." };
  if (shop.entries.some((entry) => entry.barred && isOfDrop(entry.goodsId, entry, shop)) && size.line && !isOnSale(size)) {
    return { headline: "You cannot enter again", detail: "The shop has cancelled your entry. Ask it if that is a mistake." };
  }
  if (isAtLimit(shop)) {
    const isUnpaid = ({ status }) => ["pending", "awaiting_buyer", "pay_failed"].includes(status);
    return shop.orders.some((order) => isUnpaid(order) && order.lineItems.some(({ goodsId }) => isOfDrop(goodsId, order, shop)))
      ? { headline: "We are holding a size for you", detail: "To choose another, first give up your order above. It then goes to someone else." }
      : { headline: "You have reached the limit", detail: "You cannot order more of this. Your order is above." };
  }
  if (early && size.line !== "raffle") {
    return { headline: "Coming soon", detail: "Keep this page open.", clock: [size.startsAt, "to the start"] };
  }
  if (isOnSale(size)) {
    return size.paused ? { headline: "The sale is paused", detail: "Keep this page open: it shows when the sale goes on." } : cart(shop);
  }
  if (!size.line) return { headline: "Sold out", detail: size.frozenStock ? "Unpaid orders may come back, so keep this page open." : "Try another size." };
  if (shop.entries.some((entry) => entry.status === "waiting" && isOfDrop(entry.goodsId, entry, shop))) {
    return { headline: "You have entered", detail: "Your entry is above. To change the size, withdraw it first." };
  }
  if (early) {
    const detail = "Being early is no advantage: every entry has the same chance.";
    const open = { headline: "The raffle is open", detail, clock: [size.startsAt, "to the draw"], buttons: [["Enter the raffle", "enter"]] };
    return withCard(open, [size], WHEN.draw, shop);
  }
  const headline = size.line === "raffle" ? "Entries for the draw have closed" : "Sold out for now";
  return withCard({ headline, detail: "Whatever comes back goes to the next in line.", buttons: [["Join the line", "enter"]] }, [size], WHEN.line, shop);
}

const shippingOf = (items) => Math.max(...items.map((item) => cents(item.shipping)));
const totalOf = (items) => items.reduce((sum, item) => sum + cents(item.price), shippingOf(items));

function cart(shop) {
  const { size, extras, added } = shop;
  const onSale = extras.filter(({ stock, paused }) => stock && !paused);
  const items = [size, ...onSale.filter(({ id }) => added.has(id))];
  const held = items.some(({ requiresCard }) => requiresCard) ? "" : " We hold your order while you pay.";
  const offer = {
    headline: "On sale now",
    detail: `${money(totalOf(items), size.currency)} in all${shippingOf(items) ? ", with shipping" : ""}.${held}`,
    items,
    extras: onSale.map(({ id, name, price }) => ({ id, label: `Add ${name} for ${money(cents(price), size.currency)}`, checked: added.has(id) })),
    buttons: [["Buy now", "buy"]],
  };
  return withCard(offer, items, WHEN.order, shop);
}

// A saved card is charged while its buyer is away, so they must read beforehand how much, and when.
const WHEN = { draw: "If you win, or your turn comes after the draw", line: "If your turn comes", order: "When you buy" };
const charge = (when, amount, cardName) => `${when}, we charge ${amount} to your ${cardName} at once.`;

function withCard(offer, items, when, { savedCards, countries }) {
  if (!items.some(({ requiresCard }) => requiresCard)) return offer;
  const amount = money(totalOf(items), items[0].currency);
  const card = savedCards.find(({ status }) => status === "saved"); // The newest comes first.
  const news = { awaiting_buyer: "If you have just saved a card, it shows here in a moment. ", failed: "Your last card was not saved. " };
  const lead = (news[savedCards[0]?.status] ?? "") + offer.detail;
  if (!card) {
    return { ...offer, detail: `${lead} First save a card, which costs nothing. ${charge(when, amount, "card")}`, buttons: [["Save a card", "saveCard"]] };
  }
  const name = `${card.brand[0].toUpperCase()}${card.brand.slice(1)} ending in ${card.last4}`;
  return {
    ...offer,
    detail: `${lead} ${charge(when, amount, name)}`,
    buttons: [...offer.buttons, ["Use another card", "saveCard"]],
    paysWith: { token: card.cardToken, name },
    // No checkout page will ask for the address.
    countries: items.some(({ shipping }) => shipping !== null) ? countries : [],
  };
}

function isOfDrop(goodsId, { metadata }, { drop, extras }) {
  const listed = (items) => items.some(({ id }) => id === goodsId);
  return listed(drop.items) || (metadata?.drop === String(drop.id) && !listed(extras));
}

function isAtLimit(shop) {
  let [ofDrop, ofSize] = [0, 0];
  for (const order of shop.orders.filter(({ status }) => !["closed", "refunded"].includes(status))) {
    for (const { goodsId, quantity, returned } of order.lineItems) {
      if (isOfDrop(goodsId, order, shop)) ofDrop += quantity - returned;
      if (goodsId === shop.size.id) ofSize += quantity - returned;
    }
  }
  return ofDrop >= (shop.drop.limitPerUser ?? Infinity) || ofSize >= (shop.size.limitPerUser ?? Infinity);
}

// The buyer's orders

function orderCard(order, shop) {
  const format = (amount) => money(cents(amount), order.currency);
  const rows = order.lineItems.map(({ goodsId, quantity, price, returned }) => [
    `${quantity} × ${nameOf(goodsId, order, shop)}${returned ? ` (${returned} returned)` : ""}`,
    money(quantity * cents(price), order.currency),
  ]);
  if (order.shipping !== null) rows.push(["Shipping", format(order.shipping)]);
  rows.push(["Total", format(order.amount)]);
  for (const [what, amount] of [["Refunded", order.refundedAmount], ["Refund on its way", order.refundPending], ["Owed to you", order.refundOwed]]) {
    if (cents(amount)) rows.push([what, format(amount)]);
  }
  const label = `Order ${shortNumber(order.orderSn)}`;
  return { id: order.orderSn, createdAt: order.createdAt, label, rows, ...orderState(order, shop, format) };
}

const DECLINES = {
  card_declined: (card) => `Your bank declined your ${card}.`,
  authentication_required: (card) => `Your bank wants you to confirm a payment with your ${card} yourself.`,
  card_removed: (card) => `Your ${card} is no longer saved.`,
};

function orderState(order, shop, format) {
  const held = { clock: [order.closeAt, "left to pay"] };
  const giveUp = ["Give it up", "cancelOrder"];
  const ranOutAt = (time) => time >= Date.parse(order.closeAt);
  const entry = shop.entries.find(({ orderSn }) => orderSn === order.orderSn);
  const won = !entry ? "Reserved" : wasInDraw(entry) ? "You won" : "It's your turn";
  const savedCard = order.metadata?.card;
  switch (order.status) {
    case "pending":
      // Only the first attempt uses the saved card.
      if (savedCard && order.version === 1) return { good: true, headline: won, detail: `One moment: we are charging your ${savedCard}.` };
      return { headline: "Reserved", detail: "One moment: we are preparing your payment." };
    case "awaiting_buyer": {
      if (ranOutAt(shop.now) || !order.paymentUrl) {
        return { headline: "Your time to pay ran out", detail: "One moment: we are checking whether your payment arrived." };
      }
      const justPaid = order.orderSn === shop.backFromCheckout ? "If you have just paid, this page confirms it in a moment. " : "";
      const detail = `${justPaid}Pay before the time runs out, or it goes to someone else.`;
      return { ...held, good: true, headline: won, detail, buttons: [["Go to checkout", "checkOut"], giveUp] };
    }
    case "pay_failed": {
      if (ranOutAt(shop.now)) return { headline: "Your time to pay ran out", detail: "You were not charged." };
      if (savedCard && DECLINES[order.failureReason]) {
        const detail = `${DECLINES[order.failureReason](savedCard)} You were not charged. To keep your order, pay before the time runs out, with any card.`;
        return { ...held, headline: `${won}, but you still have to pay`, detail, buttons: [["Pay now", "payAgain"], giveUp] };
      }
      const headline = order.failureReason === "checkout_expired" ? "Your checkout page expired" : "The payment failed";
      return { ...held, headline, detail: "You were not charged, and we still hold your order.", buttons: [["Pay again", "payAgain"], giveUp] };
    }
    case "paid":
      return paidState(order, shop, format);
  }
  const detail = [...moneyBack(order, format)].join(" ");
  if (cents(order.refundOwed)) return { headline: "We owe you a refund", detail };
  if (order.status === "reversing") {
    if (!order.paidAt) return { headline: "We are closing your order", detail: detail || "If you have paid, you get your money back." };
    return { headline: order.dispute === "open" ? "Your refund waits for your bank" : "Your refund is under way", detail };
  }
  if (order.status === "refunded" || order.paidAt) {
    const headline = cents(order.refundPending) ? "Your refund is under way" : cents(order.refundedAmount) ? "Your order was refunded" : "Your order has ended";
    return { headline, detail };
  }
  const headline = ranOutAt(Date.parse(order.finishedAt)) ? "Your time to pay ran out" : "Your order was cancelled";
  const paidLate = cents(order.netAmount) || cents(order.refundedAmount);
  return { headline, detail: `${paidLate ? "Your payment came too late, so you get it back" : "You were not charged"}, and the order has gone back on sale. ${detail}`.trim() };
}

function paidState(order, shop, format) {
  const { lineItems } = order;
  const names = (ids) => new Intl.ListFormat("en").format(ids.map((id) => nameOf(id, order, shop)));
  // The metadata names what was ordered, and the line items say what the order has now.
  const ordered = Object.keys(order.metadata ?? {}).flatMap((key) => key.match(/^name(\d+)$/)?.slice(1).map(Number) ?? []);
  const present = lineItems.map(({ goodsId }) => goodsId);
  const gone = ordered.filter((id) => !present.includes(id));
  const added = present.filter((id) => !ordered.includes(id));
  const returned = lineItems.filter((each) => each.returned).map(({ goodsId }) => goodsId);
  const kept = lineItems.filter((each) => each.returned < each.quantity).map(({ goodsId }) => goodsId);
  const sentences = [
    !returned.length && "Your order is paid.",
    gone.length && `We swapped ${names(gone)} for ${names(added.length ? added : [...new Set(present)])}.`,
    returned.length && `We took back ${names(returned)}.`,
    returned.length && kept.length && `You keep ${names(kept)}.`,
    ...moneyBack(order, format),
  ];
  const headline = !returned.length ? "It's yours" : kept.length ? "You returned part of your order" : "You returned your order";
  return { good: !returned.length, headline, detail: sentences.filter(Boolean).join(" ") };
}

// An order in any status can have all three at once: money that went back, is on its way, and failed to go.
function* moneyBack({ refundedAmount, refundPending, refundOwed, dispute }, format) {
  if (cents(refundOwed)) yield `We could not send ${format(refundOwed)} back to your card. We still owe it to you, and will be in touch.`;
  if (cents(refundPending)) yield `${format(refundPending)} ${dispute === "open" ? "is still to go" : "is on its way"} back to you.`;
  if (cents(refundedAmount)) yield `${format(refundedAmount)} went back to you. Your bank may take some days to show it.`;
  if (dispute === "open") yield "Your bank is looking into the payment.";
  if (dispute === "lost") yield "Your bank has taken the payment back.";
}

// The buyer's entries

const wasInDraw = (entry) => Boolean(entry.metadata?.commitment);

function entryCard(entry, shop) {
  const label = `Entry ${shortNumber(entry.entryId)} for ${nameOf(entry.goodsId, entry, shop)}`;
  const item = shop.items.find(({ id }) => id === entry.goodsId);
  return { id: entry.entryId, createdAt: entry.createdAt, label, ...entryState(entry, item, shop.now) };
}

function entryState(entry, item, now) {
  const drawn = wasInDraw(entry) && entry.position !== null;
  switch (entry.status) {
    case "cancelled":
      return entry.cancelledBy === "buyer"
        ? { headline: "You withdrew your entry", detail: "You were not charged." }
        : { headline: "The shop cancelled your entry", detail: `${entry.reason ?? ""} You were not charged.`.trim() };
    case "passed":
      return { headline: "Your turn came, but you got no order", detail: `${entry.reason} You were not charged.` };
    case "ended":
      if (item?.calledOff) return { headline: "The raffle was called off", detail: "You were not charged." };
      return { headline: drawn ? "You did not win" : "Your turn did not come", detail: "The sale has ended, and you were not charged." };
  }
  const buttons = [["Withdraw", "cancelEntry"]];
  const savedCard = entry.metadata?.card;
  const amount = money(entry.quantity * cents(entry.price) + cents(entry.shipping), item?.currency ?? entry.metadata?.currency);
  const thenWeCharge = (when) => (savedCard ? ` ${charge(when, amount, savedCard)}` : "");
  if (entry.position === null) {
    return now < Date.parse(item?.startsAt)
      ? { headline: "You're in the draw", detail: `This page shows the result.${thenWeCharge(WHEN.draw)}`, clock: [item.startsAt, "to the draw"], buttons }
      : { headline: "You're in the draw", detail: `This page shows the result as soon as it is drawn.${thenWeCharge(WHEN.draw)}`, buttons };
  }
  if (item?.stock > entry.ahead) {
    const detail = item.paused ? "The sale is paused. You keep your place." : "One moment: we are making your order.";
    return { headline: "Your turn is close", detail: detail + thenWeCharge(WHEN.line), buttons };
  }
  const place = entry.ahead ? `${entry.ahead.toLocaleString()} ahead of you in line` : "You're next in line";
  const detail = `If someone does not pay, the line moves up${savedCard ? "" : ", so keep this page open"}.${thenWeCharge(WHEN.line)}`;
  return drawn ? { headline: "You did not win", detail: `${place}. ${detail}`, buttons } : { headline: place, detail, buttons };
}

// What went wrong

// A failure stops mattering once the buyer chooses another size, or once an order or entry has changed since.
export const fingerprint = ({ chosen, orders, entries }) => [chosen, ...[...orders, ...entries].map(({ version }) => version)].join();

function trouble(shop) {
  const { failure } = shop;
  if (failure?.fingerprint === fingerprint(shop)) {
    if (!failure.problem) return "We could not confirm that. If it went through, it appears here shortly. Trying again is safe.";
    const { code, goodsId, detail } = failure.problem;
    if (code === "duplicate_entry") return "Someone else has already entered with this card. Each card can enter once, so use another.";
    return code === "sold_out" ? `${nameOf(goodsId ?? shop.size.id, {}, shop)} has just sold out. Nothing was ordered.` : detail;
  }
  if (shop.outage?.problem) return shop.outage.problem.detail;
  if (shop.outage) return "The shop is not answering, so this page may be out of date. It keeps trying.";
  return shop.unknownDrop ? "That link leads to no drop. This is what we have now." : "";
}

// What to tell the buyer, and what they can do next. Actions are named as in storefront.js.

export const isOpen = (order) => order && !["paid", "closed", "refunded"].includes(order.status);

export function standing({ item, entry, order }, now) {
  if (order?.status === "paid") {
    return { good: true, headline: "It's yours", detail: `Order ${order.orderSn.slice(-8)} is paid.` };
  }
  if (isOpen(order)) return ofOpenOrder(order, item.line === "raffle");
  if (entry?.status === "waiting") return ofWaitingEntry(entry, item, now);
  const offer = ofItem(item, now);
  if (order) return { ...offer, detail: `Your order was ${order.status}. ${offer.detail}` };
  return entry?.reason ? { ...offer, detail: `Your entry got no order. ${entry.reason}` } : offer;
}

function ofOpenOrder(order, won) {
  const held = { clock: [order.closeAt, "left to pay"], secondary: ["Give it up", "cancelOrder"] };
  if (order.paymentUrl) {
    const detail = "It is held for you. Unpaid, it goes to the next in line.";
    return { ...held, good: true, headline: won ? "You won" : "Reserved", detail, primary: ["Go to checkout", "checkOut"] };
  }
  if (order.status === "pay_failed") {
    return { ...held, headline: "The payment failed", detail: order.failureReason, primary: ["Pay again", "payAgain"] };
  }
  return { headline: "One moment", detail: order.status === "pending" ? "Preparing your checkout." : "Closing your order." };
}

function ofWaitingEntry(entry, item, now) {
  const secondary = ["Leave the line", "cancelEntry"];
  if (entry.position === null) {
    const detail = now < Date.parse(item.startsAt) ? "Your place is drawn when the clock runs out." : "Drawing…";
    return { headline: "You're in the draw", detail, clock: [item.startsAt, "to the draw"], secondary };
  }
  const headline = entry.ahead ? `${entry.ahead.toLocaleString()} ahead of you` : "You're next in line";
  const detail = `Your place is number ${entry.position.toLocaleString()}. When someone walks away, the line moves up.`;
  return { headline, detail, secondary };
}

function ofItem(item, now) {
  const early = now < Date.parse(item.startsAt);
  if (now >= Date.parse(item.endsAt)) return { headline: "The sale has ended", detail: "" };
  if (early && item.line === "raffle") {
    const detail = "Being early is no advantage: every entry has the same chance.";
    return { headline: "The raffle is open", detail, clock: [item.startsAt, "to the draw"], primary: ["Enter the raffle", "enter"] };
  }
  if (early) return { headline: "Coming soon", detail: "", clock: [item.startsAt, "to the start"] };
  if (item.paused) return { headline: "The sale is paused", detail: "" };
  if (item.stock && !item.waiting && item.line !== "raffle") {
    return { headline: "On sale now", detail: "Ordering holds it for you while you pay.", primary: ["Buy now", "buy"] };
  }
  if (!item.line) return { headline: "Sold out", detail: "" };
  const headline = item.line === "raffle" ? "The draw is over" : "Sold out for now";
  return { headline, detail: "Whatever comes back goes to the next in line.", primary: ["Join the line", "enter"] };
}

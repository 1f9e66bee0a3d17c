// Puts what view.js derived on the page. It changes only what differs, so that the focus and a selection
// stay, and a screen reader announces nothing twice.

const DRAND = "https://api.drand.sh/52db9ba70e0cc0f6eaf7803dd07447a1f5477735fd3f661792ba94600c84e971/public/";

const $ = (selector, within = document) => within.querySelector(selector);

function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Keeps one copy of the template for each thing, by its key.
function list(parent, template, things, keyOf, fill) {
  const keys = things.map((thing) => String(keyOf(thing)));
  for (const node of [...parent.children]) if (!keys.includes(node.dataset.key)) node.remove();
  things.forEach((thing, index) => {
    const kept = [...parent.children].find((node) => node.dataset.key === keys[index]);
    const node = kept ?? $(template).content.firstElementChild.cloneNode(true);
    node.dataset.key = keys[index];
    if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    fill(node, thing);
  });
}

export function render(page, { busy, buyer, drops, drop, drawCheck }, now) {
  document.documentElement.dataset.line = page.size?.line;
  write($("#kind"), page.kind);
  write($("#name"), page.title);
  write($("#terms"), page.terms);
  write($("#trouble"), page.trouble);
  write($("#buyer"), buyer ?? "");
  list($("#drops"), "#link", drops, ({ id }) => id, (link, { id, name }) => {
    write(Object.assign(link, { href: `?drop=${id}`, ariaCurrent: id === drop?.id ? "page" : null }), name);
  });
  list($("#sizes div"), "#size", page.sizes, ({ id }) => id, (node, { id, label, note }) => {
    Object.assign($("input", node), { value: id, checked: id === page.size.id });
    write($("span", node), label);
    write($("small", node), note);
  });
  list($("#extras"), "#extra", page.offer.extras ?? [], ({ id }) => id, (node, { id, label, checked }) => {
    Object.assign($("input", node), { value: id, checked });
    write($("span", node), label);
  });
  $("#address").hidden = !page.offer.countries?.length;
  list($("#address select"), "#option", page.offer.countries ?? [], (code) => code, (option, code) => {
    write(Object.assign(option, { value: code }), new Intl.DisplayNames("en", { type: "region" }).of(code));
  });
  list($("#offer"), "#card", [page.offer], () => "offer", (node, card) => renderCard(node, card, busy, now));
  list($("#yours"), "#card", page.cards, ({ id }) => id, (node, card) => renderCard(node, card, busy, now));
  renderDraw(page.draw, drawCheck);
}

function renderCard(node, card, busy, now) {
  const hadFocus = node.contains(document.activeElement);
  node.hidden = !card.headline;
  node.classList.toggle("good", Boolean(card.good));
  write($(".label", node), card.label ?? "");
  write($("h2", node), card.headline);
  write($(".detail", node), card.detail);
  renderClock($(".clock", node), now, ...(card.clock ?? []));
  list($("dl", node), "#row", card.rows ?? [], (row) => row, (row, [what, amount]) => {
    write($("dt", row), what);
    write($("dd", row), amount);
  });
  // Each action has a button of its own, so no button changes its meaning under the buyer's finger or focus.
  list($(".buttons", node), "#button", card.buttons ?? [], ([, action]) => action, (button, [label]) => {
    write(Object.assign(button, { ariaDisabled: busy }), label);
  });
  if (hadFocus && !node.contains(document.activeElement)) $("h2", node).focus();
}

function renderClock(node, now, until, label) {
  node.hidden = !until;
  if (!until) return;
  const left = Math.max(0, Math.ceil((Date.parse(until) - now) / 1000));
  const parts = [Math.floor(left / 3600), Math.floor(left / 60) % 60, left % 60].slice(left < 3600 ? 1 : 0);
  write($("time", node), parts.map((part) => String(part).padStart(2, "0")).join(":"));
  write($("span", node), label);
}

function renderDraw(draw, check) {
  $("#fairness").hidden = !draw;
  if (!draw) return;
  const { item, entry } = draw;
  write($("#commitment"), item.drawCommitment);
  write($("#entries-hash"), item.entriesHash ?? (item.drawSeed ? "none" : "published when entries close"));
  write($("#seed"), item.drawSeed ?? "secret until the draw");
  write($("#entry"), entry?.entryId ?? "none");
  $("#beacon").hidden = !item.drawBeacon;
  write(Object.assign($("#beacon a"), { href: DRAND + item.drawRound }), item.drawBeacon ?? "");
  $("#check").hidden = !item.drawSeed;
  write($("#verdict"), check?.goodsId === item.id ? check.verdict : "");
}

// Checks a raffle's draw in the browser, from public data. docs/drops.md has the rule.

import { readPublic } from "./api.js";

async function sha256(text) {
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

async function drawnIds(goodsId) {
  const ids = [];
  for (let cursor = ""; cursor !== null; ) {
    const page = await readPublic(`goods/${goodsId}/draw?cursor=${encodeURIComponent(cursor)}`);
    ids.push(...page.items);
    cursor = page.nextCursor;
  }
  return ids;
}

// Gives a sentence for the buyer. Their entry, if they have one, holds the commitment that they saw on entering.
export async function checkDraw({ item, entry }) {
  const { drawSeed, drawCommitment, entriesHash, drawBeacon } = item;
  const wrong = (fault) => `The draw does not check out: ${fault}. Please tell the shop.`;
  const seen = entry?.status !== "cancelled" && entry?.metadata?.commitment;
  if ((await sha256(drawSeed)) !== (seen || drawCommitment)) return wrong("the seed is not the one that was promised");

  const ids = await drawnIds(item.id);
  if (entriesHash && (await sha256(ids.toSorted().map((id) => `${id}\n`).join(""))) !== entriesHash) {
    return wrong("the entries do not match the list's hash");
  }
  if (seen && !ids.includes(entry.entryId) && Date.parse(entry.createdAt) < Date.parse(item.startsAt)) {
    return wrong("your entry is missing");
  }

  const prefix = entriesHash ? `${drawSeed}:${entriesHash}:${drawBeacon ?? ""}` : drawSeed;
  let previous = "";
  for (const id of ids) {
    const key = await sha256(`${prefix}:${id}`);
    if (key <= previous) return wrong("the entries are not in the drawn order");
    previous = key;
  }
  const place = ids.indexOf(entry?.entryId) + 1;
  return `The draw checks out. Entries in it: ${ids.length.toLocaleString()}.${place ? ` Yours is number ${place.toLocaleString()}.` : ""}`;
}

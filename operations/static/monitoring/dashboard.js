// Keeps the dashboard's panels fresh. The server renders and escapes them; this only swaps them in.
"use strict";

const PAUSE_MS = 2000;
const DEADLINE_MS = 15000;

const panels = document.getElementById("panels");
const stale = document.getElementById("stale");
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "long", timeZone: panels?.dataset.zone });
let updatedAt = new Date();

// Changes only what differs, so that the focus, a selection and a scrolled panel stay as they are.
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  const sameLink = node.href === fresh.href; // A focused link must never come to lead somewhere else.
  if (!(node instanceof Element) || node.nodeName !== fresh.nodeName || !sameLink) return node.replaceWith(fresh);
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  const [children, freshChildren] = [[...node.childNodes], [...fresh.childNodes]];
  children.forEach((child, n) => (n < freshChildren.length ? update(child, freshChildren[n]) : child.remove()));
  node.append(...freshChildren.slice(children.length));
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const focused = document.activeElement;
  const focusedPanel = focused.closest("#panels > *");
  for (const panel of panels.children) update(panel, fresh.getElementById(panel.id));
  if (focusedPanel && !focused.isConnected) {
    // The link has moved to another row, or it has gone and its panel takes the focus.
    const moved = [...focusedPanel.querySelectorAll("a")].find((link) => link.href === focused.href);
    (moved ?? focusedPanel).focus({ preventScroll: true });
  }
}

async function whyNotRefreshed() {
  try {
    const response = await fetch(panels.dataset.url, { signal: AbortSignal.timeout(DEADLINE_MS) });
    if (response.redirected) return "you are logged out";
    if (!response.ok) return `the server answers ${response.status}, so the orders database may be down`;
    show(await response.text());
    updatedAt = new Date();
    return null;
  } catch {
    return "the server does not answer";
  }
}

async function refresh() {
  if (!document.hidden) {
    const cause = await whyNotRefreshed();
    stale.textContent = cause ? `Not updated since ${clock.format(updatedAt)}: ${cause}.` : "";
    stale.hidden = !cause;
  }
  setTimeout(refresh, PAUSE_MS);
}

if (panels) setTimeout(refresh, PAUSE_MS);

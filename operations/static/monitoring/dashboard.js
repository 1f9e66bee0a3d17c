// Keeps the dashboard's panels fresh. The server renders and escapes them; this only swaps them in.
"use strict";

const PAUSE_MS = 2000;
const DEADLINE_MS = 15000;

const panels = document.getElementById("panels");
const stale = document.getElementById("stale");
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "long", timeZone: panels?.dataset.zone });
let updatedAt = new Date();

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  for (const panel of [...panels.children]) {
    const next = fresh.getElementById(panel.id);
    if (!panel.isEqualNode(next)) {
      const scrolled = panel.scrollTop;
      panel.replaceWith(next);
      next.scrollTop = scrolled;
    }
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

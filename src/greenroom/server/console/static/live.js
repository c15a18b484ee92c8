// While an element has `data-live`, it is read again from the same address, on any replica.

import { element, redraw } from "./dom.js";

const INTERVAL_MS = 700;
const away = element("p", "note warn", "The server does not answer. Still trying.");
const drawn = new Map();

export async function follow() {
  while (document.querySelector("[data-live]")) {
    await new Promise((resolve) => setTimeout(resolve, INTERVAL_MS));
    if (!document.hidden) await refresh();
  }
}

async function refresh() {
  let response, html;
  try {
    response = await fetch(location.href);
    html = await response.text();
  } catch {
    response = null;
  }
  if (!response || response.status >= 500) {
    return document.querySelector("[data-live]").before(away);
  }
  away.remove();
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const old of document.querySelectorAll("[data-live], [data-follows]")) {
    const fresh = page.getElementById(old.id);
    if (!fresh) return location.reload(); // signed out, or it was deleted
    if (drawn.get(old.id) === fresh.outerHTML || old.querySelector("[aria-busy]")) continue;
    drawn.set(old.id, fresh.outerHTML);
    redraw(old.parentNode, () => old.replaceWith(fresh));
  }
}

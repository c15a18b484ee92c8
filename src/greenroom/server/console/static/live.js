// While an element has `data-live`, the page brings itself up to date, from any replica.
//
// `data-news` names an address that gives only what has changed: parts that replace those with
// their ids, or join the element that `data-into` names. One of them has the next such address.
// A page with no `data-news` is read again whole.

import { element, parsed, redraw } from "./dom.js";

const INTERVAL_MS = 700;
const SLOW_INTERVAL_MS = 5000; // for `data-live="slowly"`, which may last for days
const SETTLING_MS = 1000;
const trouble = element("p", "note warn");
const settling = new WeakMap();
let latest = Promise.resolve();
let timer;

export function follow() {
  for (const log of document.querySelectorAll("[data-tail]")) toEnd(log, log.querySelector(".approval"));
  plan();
}

/** Stops short of the end where that would hide the beginning of `card`. */
function toEnd(log, card) {
  log.scrollTop = log.scrollHeight;
  const above = card ? log.getBoundingClientRect().top + 8 - card.getBoundingClientRect().top : 0;
  log.scrollTop -= Math.max(0, above);
}

function plan() {
  clearTimeout(timer);
  const live = document.querySelector("[data-live]");
  if (!live) return;
  const behind = live.dataset.live === "now" && !document.hidden && !trouble.isConnected;
  const interval = document.querySelector('[data-live]:not([data-live="slowly"])') ? INTERVAL_MS : SLOW_INTERVAL_MS;
  timer = setTimeout(() => (document.hidden ? plan() : refresh()), behind ? 0 : interval);
}

/** Each waits for the one before, since it goes on from there. */
export function refresh() {
  clearTimeout(timer);
  latest = latest.then(read, read).finally(plan);
  return latest;
}

async function read() {
  const news = document.querySelector("[data-news]")?.dataset.news;
  let response, html;
  try {
    response = await fetch(news ?? location.href);
    html = await response.text();
  } catch {
    response = null;
  }
  if (!response || response.status >= 500) return warn("The server does not answer. Still trying.");
  // A reload would lose what is typed.
  if (news && response.redirected) return warn("Your session has ended. Sign in in another tab.");
  if (!response.ok) return location.reload();
  trouble.remove();
  steadily(() => (news ? addParts(parsed(html)) : redrawLive(parsed(html))));
}

function warn(text) {
  trouble.textContent = text;
  document.getElementById("toasts").append(trouble);
}

function redrawLive(page) {
  for (const old of document.querySelectorAll("[data-live], [data-follows]")) {
    const fresh = page.querySelector(`#${old.id}`);
    if (!fresh) return location.reload(); // signed out, or it was deleted
    if (!old.querySelector("[aria-busy]")) redraw(old, fresh);
  }
}

function addParts(parts) {
  for (const fresh of [...parts.children]) {
    const old = document.getElementById(fresh.id);
    if (old) redraw(old, fresh);
    else document.getElementById(fresh.dataset.into)?.append(fresh);
  }
}

/**
 * Makes a change. A log that was at its end stays there, unless a decision is in view. A button
 * that decides takes no press just after it has come or moved: that press was meant for another.
 */
function steadily(change) {
  const deciding = () => [...document.querySelectorAll("button[name=decision]")];
  const place = (button) => Math.round(button.getBoundingClientRect().top);
  const before = new Map(deciding().map((button) => [button, place(button)]));
  const tails = [...document.querySelectorAll("[data-tail]")].filter(
    (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 40,
  );
  change();
  for (const log of tails) {
    const { top, bottom } = log.getBoundingClientRect();
    const own = deciding().filter((button) => log.contains(button));
    if (own.some((button) => top < before.get(button) && before.get(button) < bottom)) continue;
    toEnd(log, own.find((button) => !before.has(button))?.closest(".approval"));
  }
  for (const button of deciding().filter((each) => before.get(each) !== place(each))) {
    button.ariaDisabled = "true";
    clearTimeout(settling.get(button));
    settling.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLING_MS));
  }
}

// While an element has `data-live`, the page brings itself up to date, from any replica.
//
// `data-news` names an address that gives only what has changed: parts that replace those with
// their ids, or join the element that `data-into` names. One of them has the next such address.
// A page with no `data-news` is read again whole.

import { element, parsed, redraw } from "./dom.js";
import { isEdited } from "./fields.js";
import { get, signedOut } from "./session.js";

const INTERVAL_MS = 700;
const SLOW_INTERVAL_MS = 5000; // for `data-live="slowly"`, which may last for days
const SETTLING_MS = 1000;
const PRESSED = ":is(a, button, label, summary):active";
const trouble = element("p", "note warn");
const settling = new WeakMap();
let latest = Promise.resolve();
let requests = 0; // that the page follows
let gone = false;
let timer;

export function follow() {
  for (const log of document.querySelectorAll("[data-tail]")) toEnd(log, log.querySelector(".approval"));
  addEventListener("signedin", plan);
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
  if (!(live || requests) || gone || signedOut()) return;
  const behind = live?.dataset.live === "now" && !document.hidden && !trouble.isConnected;
  const quick = requests || document.querySelector('[data-live]:not([data-live="slowly"])');
  const interval = quick ? INTERVAL_MS : SLOW_INTERVAL_MS;
  timer = setTimeout(() => (document.hidden ? plan() : refresh()), behind ? 0 : interval);
}

/** Follows what a request does until it is answered. */
export async function followWhile(request) {
  requests += 1;
  plan();
  try {
    return await request;
  } finally {
    requests -= 1;
  }
}

export function refresh() {
  return inTurn(async () => {
    const news = document.querySelector("[data-news]")?.dataset.news;
    const page = await (news ? read(news) : readPage());
    if (page) steadily(() => (news ? addParts(page) : redrawLive(page)));
  });
}

/** Brings the whole page up to date, also the parts that do not follow. */
export function reread() {
  if (document.querySelector("[data-news]")) return refresh();
  return inTurn(async () => {
    const page = await readPage();
    if (page) redrawPage(page);
  });
}

export function redrawPage(page) {
  const needsItsScript = ({ id }) => !document.getElementById(id);
  if ([...page.querySelectorAll("[data-own]")].some(needsItsScript)) location.reload();
  else redraw(document.querySelector("main"), page);
}

/** Each waits for the one before, since it goes on from there. */
function inTurn(update) {
  clearTimeout(timer);
  latest = latest.then(update, update).finally(plan);
  return latest;
}

export async function readPage() {
  return (await read(location.href))?.querySelector("main");
}

/** Gives nothing, and says why, if the address cannot be read. */
async function read(address) {
  let response, html;
  try {
    response = await get(address);
    html = await response.text();
  } catch {
    response = null;
  }
  trouble.remove();
  if (signedOut()) return;
  if (!response || response.status >= 500) return warn("The server does not answer. Still trying.");
  if (!response.ok || response.redirected) return lost();
  // What moves under a button that is down would lose the press.
  while (document.querySelector(PRESSED)) await new Promise((resume) => setTimeout(resume, 50));
  return parsed(html);
}

/** A reload says why, and would lose what is typed. */
function lost() {
  gone = true;
  if (![...document.forms].some(isEdited)) return location.reload();
  warn("What this page shows was deleted, or you may no longer see it. Copy what you typed.");
}

function warn(text) {
  trouble.textContent = text;
  document.getElementById("toasts").append(trouble);
}

function redrawLive(page) {
  const parts = [...document.querySelectorAll("[data-live], [data-follows]")];
  const pairs = parts.map((old) => [old, page.querySelector(`#${CSS.escape(old.id)}`)]);
  for (const [old, fresh] of pairs) {
    if (old.querySelector("[aria-busy], dialog[open]")) continue;
    if (!fresh) return redrawPage(page);
    fresh.dataset.seen = page.dataset.seen; // Its forms now show more than the rest of the page.
    redraw(old, fresh);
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

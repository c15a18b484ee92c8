// Requests to the server, and what an open page does when its sign-in has ended.

import { element, parsed } from "./dom.js";

const CHECK_MS = 15_000;
const csrf = document.querySelector("meta[name=csrf-token]");
const { viewer } = document.querySelector("main").dataset;
const link = Object.assign(element("a", "", "Sign in"), { href: "/sign-in", target: "_blank" });
const ended = element("p", "note bad", "Your sign-in has ended, so this page has stopped. ", link, " in a new tab, and it goes on.");
ended.id = "signed-out";

/** Differs for each sign-in, and is no credential by itself. */
export const signIn = () => csrf.content;
export const signedOut = () => ended.isConnected;

export async function get(url) {
  const response = await fetch(url);
  if (response.redirected && new URL(response.url).pathname === "/sign-in") stop();
  return response;
}

export async function post(url, fields, { signal, headers } = {}) {
  const send = () =>
    fetch(url, {
      method: "POST",
      headers: { "X-CSRF-Token": csrf.content, ...headers },
      body: new URLSearchParams(fields),
      signal,
    });
  const sent = csrf.content;
  let response = await send();
  if (response.status === 403 && (await check()) && csrf.content !== sent) response = await send();
  if (response.status === 401) stop();
  return response;
}

function stop() {
  if (!signedOut()) document.getElementById("toasts").append(ended);
}

/** Follows a sign-in in another tab. Someone else's gets nothing of what this page holds. */
async function check() {
  const response = await get(viewer ? "/session/news" : "/sign-in");
  if (!response.ok || response.redirected) return false;
  const page = parsed(await response.text()).ownerDocument;
  if (page.querySelector("main").dataset.viewer !== viewer) {
    document.querySelector("main").replaceChildren();
    location.reload();
    return false;
  }
  csrf.content = page.querySelector("meta[name=csrf-token]").content;
  if (signedOut()) {
    ended.remove();
    dispatchEvent(new Event("signedin"));
  }
  return true;
}

export function watchSignIn() {
  if (!viewer) return;
  const look = () => document.hidden || check().catch(() => {}); // The next look may get through.
  setInterval(() => signedOut() || look(), CHECK_MS);
  addEventListener("focus", look);
  document.addEventListener("visibilitychange", look);
}

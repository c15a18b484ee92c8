// Every form that posts is sent from here, so a refusal leaves what was typed in place.

import { element, toast } from "./dom.js";
import { refresh } from "./live.js";

const UNREACHABLE = "The server does not answer. Try again.";
const csrf = document.querySelector("meta[name=csrf-token]");

export async function post(url, fields, signal) {
  const send = () =>
    fetch(url, {
      method: "POST",
      headers: { "X-CSRF-Token": csrf.content },
      body: new URLSearchParams(fields),
      signal,
    });
  const response = await send();
  return response.status === 403 && (await renewToken()) ? send() : response;
}

/** After a sign-in in another tab, this page's token is that of the session before. */
async function renewToken() {
  const page = new DOMParser().parseFromString(await (await fetch("/sign-in")).text(), "text/html");
  const stale = csrf.content;
  csrf.content = page.querySelector("meta[name=csrf-token]").content;
  return csrf.content !== stale;
}

export function unreachable() {
  return element("p", "note bad", UNREACHABLE);
}

export async function submit(form, fields, button) {
  if (button.ariaBusy || button.ariaDisabled) return;
  if (form.dataset.confirm && !(await confirmed(form.dataset.confirm, button))) return;
  const result = document.getElementById(form.dataset.result) ?? form.querySelector(".result");
  result?.replaceChildren();
  for (const field of form.elements) field.ariaInvalid = null;
  button.ariaBusy = "true";
  const note = element("div");
  try {
    // Not `form.action`, which a field of that name would shadow.
    const answer = await (await post(form.getAttribute("action"), fields)).json();
    if (answer.go) return leave(form, answer);
    if (answer.accepted) return await stay(form, button, fields);
    note.innerHTML = answer.html;
    if (form.closest("[data-grows]")) refresh(); // It may have been refused for being out of date.
  } catch {
    note.append(unreachable());
  }
  button.ariaBusy = null;
  if (!result) return toast(note, { stays: true });
  result.replaceChildren(...note.children);
  const dialog = result.closest("dialog");
  if (dialog && !dialog.open) dialog.showModal();
  result.querySelector(".final :is(a, button)")?.focus();
  markFaults(form, result);
  if (result.parentNode === dialog) dialog.scrollTop = 0; // it is the whole dialog
  else result.scrollIntoView({ block: "nearest" });
}

/** The server names a field as the API does, and the person knows it by its label. */
function markFaults(form, result) {
  for (const fault of result.querySelectorAll("[data-path]")) {
    const { path } = fault.dataset;
    const [, name, within] = path.match(/^(\w*)(?:\.(.*))?/);
    const field = form.elements.namedItem(name);
    const label = field?.labels?.[0]?.querySelector("span")?.textContent;
    if (!label) continue;
    fault.textContent = fault.textContent.replace(path, () => (within ? `${label}, ${within}` : label));
    field.ariaInvalid = "true";
  }
  form.querySelector("[aria-invalid]")?.focus();
}

async function stay(form, button, sent) {
  for (const field of form.querySelectorAll("textarea")) {
    field.value = field.value.replace(sent.get(field.name), ""); // What was typed since stays.
  }
  await refresh();
  button.ariaBusy = null;
}

function leave(form, { go, notice, warnings }) {
  form.dispatchEvent(new Event("saved", { bubbles: true }));
  sessionStorage.setItem("arrival", JSON.stringify({ notice, warnings }));
  location.assign(go);
}

export function announceArrival() {
  const { notice, warnings = [] } = JSON.parse(sessionStorage.getItem("arrival") ?? "{}");
  sessionStorage.removeItem("arrival");
  if (!notice) return;
  const lines = [element("p", "strong", notice), ...warnings.map((text) => element("p", "", text))];
  toast(element("div", `note ${warnings.length ? "warn" : "good"}`, ...lines), {
    stays: warnings.length > 0,
  });
}

function confirmed(question, button) {
  const dialog = document.getElementById("confirm");
  const yes = dialog.querySelector("[value=yes]");
  dialog.querySelector("p").textContent = question;
  yes.textContent = button.textContent;
  yes.classList.toggle("danger", button.classList.contains("danger"));
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

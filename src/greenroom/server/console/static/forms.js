// Every form that posts is sent from here, so a refusal leaves what was typed in place.

import { confirmed } from "./confirm.js";
import { element, toast } from "./dom.js";
import { discard, editsOf, hold, labelOf } from "./fields.js";
import { followWhile, readPage, redrawPage, refresh, reread } from "./live.js";
import { post } from "./session.js";

const UNREACHABLE = "The server does not answer. Try again.";
const sentBy = new WeakMap(); // the form that each refusal is about

export function unreachable() {
  return element("p", "note bad", UNREACHABLE);
}

export async function submit(form, fields, button) {
  if (form.querySelector("[aria-busy]") || button.ariaDisabled) return;
  if (form.dataset.confirm && !(await confirmed(button, form.dataset.confirm))) return;
  resultOf(form)?.replaceChildren();
  for (const field of form.elements) field.ariaInvalid = null;
  button.ariaBusy = "true";
  let answer, leaving;
  try {
    if ("works" in form.dataset) form.closest("dialog")?.close(); // It would hide the progress.
    const sending = send(form, fields, button);
    answer = await ("works" in form.dataset ? followWhile(sending) : sending);
    if (answer.go) leaving = await leave(form, answer);
    else if (answer.accepted) await stay(form, fields);
  } catch {
    answer = { html: unreachable().outerHTML };
  }
  if (!leaving) button.ariaBusy = null;
  if (answer.html !== undefined) show(form, answer.html);
}

/** Sends it again once the person has agreed to what it would break. */
async function send(form, fields, button, headers = {}) {
  // Not `form.action`, which a field of that name would shadow.
  const answer = await (await post(form.getAttribute("action"), fields, { headers })).json();
  if (!answer.confirm) return answer;
  if (!(await confirmed(button, answer.question, answer.warnings))) return {};
  return send(form, fields, button, { "X-Confirm": answer.confirm });
}

function resultOf(form) {
  return document.getElementById(form.dataset.result) ?? form.querySelector(".result");
}

function show(form, html) {
  const note = element("div");
  note.innerHTML = html;
  for (const button of note.querySelectorAll("[data-catches-up]")) sentBy.set(button, form);
  // It may have been refused for being out of date, and the page has waited while it was busy.
  if (form.closest("[data-grows]") || "works" in form.dataset) refresh();
  const result = resultOf(form);
  if (!result?.isConnected) return toast(note, { stays: true });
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
    const [, name, within] = path.match(/^([\w-]*)(?:\.(.*))?/);
    const field = form.elements.namedItem(name);
    const label = labelOf(field);
    if (!label) continue;
    const words = fault.firstChild; // A link may follow.
    words.textContent = words.textContent.replace(path, () => (within ? `${label}, ${within}` : label));
    field.ariaInvalid = "true";
  }
  form.querySelector("[aria-invalid]")?.focus();
}

/** After a stale form was refused, shows what is stored now, with what was typed on top of it. */
export async function catchUp(button) {
  const form = sentBy.get(button);
  if (form.dataset.madeBy) return document.getElementById(form.dataset.madeBy).requestSubmit();
  const page = await readPage();
  if (!page) return;
  const dialog = form.closest("dialog");
  const same = dialog ? `#${CSS.escape(dialog.id)} form` : `form[action="${CSS.escape(form.getAttribute("action"))}"]`;
  if (dialog && !page.querySelector(same)) {
    button.replaceWith("It is no longer on this page. Copy what you need before you close this.");
    dialog.addEventListener("close", reread, { once: true });
    return;
  }
  const retype = editsOf(form);
  (button.closest(".toast") ?? button.closest(".note")).remove();
  discard(form);
  redrawPage(page);
  const newer = document.querySelector(same);
  if (!newer || newer.matches(".action")) return;
  if (dialog) newer.closest("dialog").showModal();
  hold(newer);
  retype(newer);
  newer.querySelector(":is(input, select, textarea):not([type=hidden], [readonly])")?.focus();
}

async function stay(form, sent) {
  for (const field of form.querySelectorAll("textarea")) {
    field.value = field.value.replace(sent.get(field.name), ""); // What was typed since stays.
  }
  delete form.dataset.held;
  await refresh();
}

/** Returns whether the browser is sure to leave. It is not if another form has unsaved text. */
async function leave(form, { go, notice, warnings }) {
  form.dispatchEvent(new Event("saved", { bubbles: true }));
  if (dispatchEvent(new Event("beforeunload", { cancelable: true }))) {
    sessionStorage.setItem("arrival", JSON.stringify({ notice, warnings }));
    location.assign(go);
    return true;
  }
  discard(form);
  form.closest("dialog")?.close();
  announce({ notice, warnings });
  if (go === location.pathname) await reread();
  else location.assign(go);
  return false;
}

export function announceArrival() {
  announce(JSON.parse(sessionStorage.getItem("arrival") ?? "{}"));
  sessionStorage.removeItem("arrival");
}

function announce({ notice, warnings = [] }) {
  if (!notice) return;
  const lines = [element("p", "strong", notice), ...warnings.map((text) => element("p", "", text))];
  toast(element("div", `note ${warnings.length ? "warn" : "good"}`, ...lines), {
    stays: warnings.length > 0,
  });
}

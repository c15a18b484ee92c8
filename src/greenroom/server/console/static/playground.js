// The chat. The server draws each turn; only the words that are still arriving are added here.

import { loadChat, saveChat } from "./chats.js";
import { element, parsed, redrawWithin } from "./dom.js";
import { unreachable } from "./forms.js";
import { reread } from "./live.js";
import { post } from "./session.js";

const form = document.getElementById("composer");
const user = document.getElementById("user");
const chat = document.getElementById("chat");
const stop = document.getElementById("stop");
const tooLong = element("p", "note warn", "This chat is too long to keep. It ends when you leave the page.");
let exchanges = []; // each has `input`, `user`, the element `turn` and, unless it failed, `answer`
let running = null;

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const frames = (unread + chunk.value).split("\n\n");
    unread = frames.pop();
    yield* frames.filter((f) => f.startsWith("data: ")).map((f) => JSON.parse(f.slice(6)));
  }
}

function historyBefore(exchange) {
  const answered = exchanges.slice(0, exchanges.indexOf(exchange)).filter(({ answer }) => answer?.trim());
  return answered.flatMap(({ input, answer }) => [
    { role: "user", content: input },
    { role: "assistant", content: answer },
  ]);
}

/** The answer, or nothing when the run failed. */
async function converse(exchange) {
  const { input, user, turn } = exchange;
  const fields = { env: form.dataset.env, user, input, history: JSON.stringify(historyBefore(exchange)) };
  const response = await post(form.action, fields, { signal: running.signal });
  const streams = response.headers.get("content-type").startsWith("text/event-stream");
  let arriving = null;
  for await (const { text, html, answer } of streams ? events(response) : [await response.json()]) {
    const atEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 40;
    if (html === undefined) {
      arriving ??= turn.appendChild(element("p", "said answer"));
      arriving.append(text);
    } else {
      redrawWithin(turn, parsed(html));
      arriving = null;
    }
    if (atEnd) chat.scrollTop = chat.scrollHeight;
    if (answer !== undefined) return answer;
  }
}

function add({ html = "", ...said }) {
  const exchange = { ...said, turn: element("div", "turn conversation", ...parsed(html).childNodes) };
  exchanges.push(exchange);
  chat.append(element("p", "said user", exchange.input), exchange.turn);
  chat.scrollTop = chat.scrollHeight;
  return exchange;
}

async function send(input) {
  const exchange = add({ input, user: user.value });
  exchange.answer = await converse(exchange).catch((error) => {
    exchange.turn.append(error.name === "AbortError" ? element("p", "soft", "Stopped.") : unreachable());
  });
  if (!exchange.answer?.trim() && exchanges.includes(exchange)) form.elements.input.value ||= input;
}

function setRunning(controller) {
  running = controller;
  chat.ariaBusy = controller && "true";
  stop.hidden = !controller;
  form.querySelector(".primary").hidden = Boolean(controller);
  if (!document.querySelector("dialog[open]")) form.elements.input.focus();
}

function keep() {
  if (!form.isConnected) return; // Someone else has signed in.
  const kept = exchanges.map(({ turn, ...said }) => ({ ...said, html: turn.innerHTML.replaceAll(' aria-busy="true"', "") }));
  if (running && kept.length) kept.at(-1).html += element("p", "soft", "Stopped, as you left the page.").outerHTML;
  const whole = { exchanges: kept, draft: form.elements.input.value, user: user.value };
  if (!saveChat(form.dataset.chat, whole)) chat.append(tooLong);
}

function restore() {
  const kept = loadChat(form.dataset.chat);
  if (!kept) return;
  kept.exchanges.forEach(add);
  form.elements.input.value ||= kept.draft;
  user.value ||= kept.user;
}

async function converseOnSubmit(event) {
  event.preventDefault();
  const input = form.elements.input.value.trim();
  if (running || !input) return;
  form.reset();
  setRunning(new AbortController());
  await send(input);
  setRunning(null);
  keep();
  reread(); // Another version may have answered.
}

function startAnew() {
  running?.abort();
  exchanges = [];
  chat.replaceChildren(chat.firstElementChild);
  form.elements.input.focus();
  keep();
}

function fillCase({ target, detail: button }) {
  const exchange = exchanges.find(({ turn }) => turn.contains(button));
  const history = historyBefore(exchange);
  const { elements } = target.querySelector("form");
  elements.name.value = exchange.input.replace(/\s+/g, " ").slice(0, 60);
  elements.input.value = exchange.input;
  elements.user.value = exchange.user;
  elements.history.value = history.length ? JSON.stringify(history) : "";
  elements.expect_tools.value = button.dataset.tools;
}

if (form) {
  restore();
  form.addEventListener("submit", converseOnSubmit);
  stop.addEventListener("click", () => running.abort());
  document.getElementById("new-chat").addEventListener("click", startAnew);
  document.getElementById("case").addEventListener("opening", fillCase);
  addEventListener("pagehide", keep);
}

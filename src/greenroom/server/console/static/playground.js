// The chat. The server draws each turn; only the words that are still arriving are added here.

import { element, parsed, redrawWithin } from "./dom.js";
import { post, unreachable } from "./forms.js";

const form = document.getElementById("composer");
const user = document.getElementById("user");
const chat = document.getElementById("chat");
const stop = document.getElementById("stop");
const turns = [];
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

/** The answer, or nothing when the run failed. */
async function converse(input, turn) {
  const fields = { env: form.dataset.env, user: user.value, input, history: JSON.stringify(turns) };
  const response = await post(form.action, fields, running.signal);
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

async function send(input) {
  const turn = element("div", "turn conversation");
  chat.querySelector(".empty")?.remove();
  chat.append(element("p", "said user", input), turn);
  chat.scrollTop = chat.scrollHeight;
  const history = JSON.stringify(turns);
  const answer = await converse(input, turn).catch((error) => {
    turn.append(error.name === "AbortError" ? element("p", "soft", "Stopped.") : unreachable());
  });
  if (answer?.trim()) turns.push({ role: "user", content: input }, { role: "assistant", content: answer });
  else form.elements.input.value ||= input;
  turn.querySelector("[data-opens=case]")?.addEventListener("click", ({ target }) => {
    const saving = document.querySelector("#case form");
    saving.reset();
    const { elements } = saving;
    elements.name.value = input.replace(/\s+/g, " ").slice(0, 60);
    elements.input.value = input;
    elements.user.value = user.value;
    elements.history.value = history === "[]" ? "" : history;
    elements.expect_tools.value = target.dataset.tools;
  });
}

function setRunning(controller) {
  running = controller;
  chat.ariaBusy = controller && "true";
  stop.hidden = !controller;
  form.querySelector(".primary").hidden = Boolean(controller);
  form.elements.input.focus();
}

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const input = form.elements.input.value.trim();
  if (running || !input) return;
  form.reset();
  setRunning(new AbortController());
  await send(input);
  setRunning(null);
});

stop?.addEventListener("click", () => running.abort());

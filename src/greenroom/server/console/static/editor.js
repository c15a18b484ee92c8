// The spec editor: a textarea over a copy of its lines that has numbers, colour and problems.

import { element } from "./dom.js";
import { post } from "./session.js";

const PAUSE_MS = 250;
const KEY = /^(\s*(?:- +)*)([\w./-]+:)(\s.*|)$/;

const form = document.getElementById("editor");
const area = form.elements.text;
const lines = document.getElementById("editor-lines");
const state = document.getElementById("editor-state");
let saved = area.defaultValue;
let timer;

function draw() {
  let textDeeperThan = Infinity; // inside a `|` block, a colon makes no key
  area.value.split("\n").forEach((text, index) => {
    if (text.trim() && text.search(/\S/) <= textDeeperThan) textDeeperThan = Infinity;
    const inBlock = textDeeperThan < Infinity;
    const [, lead, key, rest] = (!inBlock && text.match(KEY)) || [];
    if (key && /^\s*[|>][-+\d]*\s*$/.test(rest)) textDeeperThan = lead.length;
    const line = lines.children[index] ?? lines.appendChild(element("div"));
    if (line.source === `${inBlock}${text}`) return;
    line.source = `${inBlock}${text}`;
    const comment = !inBlock && text.trimStart().startsWith("#");
    line.className = "";
    line.replaceChildren(
      ...(key ? [lead, element("span", "key", key), rest] : [element("span", comment ? "soft" : "", text)]),
    );
  });
  const count = area.value.split("\n").length;
  while (lines.children.length > count) lines.lastChild.remove();
}

async function check() {
  const text = area.value;
  const draft = await post(form.dataset.check, new FormData(form))
    .then((response) => response.json())
    .catch(() => ({}));
  if (text !== area.value) return;
  if (!draft.errors) return void (state.textContent = "· could not be checked");
  const problems = [
    ...draft.errors.map((fault) => ({ ...fault, tone: "bad" })),
    ...draft.warnings.map((fault) => ({ ...fault, tone: "warn" })),
  ];
  show(problems);
  const count = draft.errors.length;
  if (count) state.textContent = `· ${count} ${count === 1 ? "error" : "errors"}`;
  else state.textContent = text === saved ? "" : "· edited, not saved";
  const overtaken = document.getElementById("overtaken");
  overtaken.hidden = draft.version === Number(form.elements.version.value);
  overtaken.textContent = `${draft.saved_by} has saved version ${draft.version} since you opened this. The review shows their change.`;
}

function show(problems) {
  for (const hint of lines.querySelectorAll(".hint")) hint.remove();
  for (const line of lines.children) line.className = "";
  const items = problems.map(({ line, path, message, tone }) => {
    const words = path ? `${path}: ${message}` : message;
    const row = line && (lines.children[line - 1] ?? lines.lastChild);
    if (row && !row.className) {
      row.className = tone;
      row.append(element("span", "hint", message));
    }
    const jump = element("button", tone, element("b", "", line ? `Line ${line}` : "Spec"), words);
    jump.type = "button";
    jump.addEventListener("click", () => goTo(line ?? 1, row));
    return element("li", "", jump);
  });
  document.getElementById("problems").replaceChildren(...items);
}

function goTo(line, row) {
  const end = area.value.split("\n").slice(0, line).join("\n").length;
  area.setSelectionRange(end, end);
  area.focus({ preventScroll: true });
  row?.scrollIntoView({ block: "center" });
}

/** Unlike setting `value`, this can be undone. */
function type(text) {
  document.execCommand("insertText", false, text);
}

function lineStart() {
  return area.value.slice(0, area.selectionStart).lastIndexOf("\n") + 1;
}

function newLine() {
  const before = area.value.slice(lineStart(), area.selectionStart);
  const depth = before.match(/^ *(- +)*/)[0].length + (/:( [|>]-?)?$/.test(before) ? 2 : 0);
  type(`\n${" ".repeat(depth)}`);
}

function indent(deeper) {
  const start = lineStart();
  const rest = area.value.indexOf("\n", area.selectionEnd);
  area.setSelectionRange(start, rest < 0 ? area.value.length : rest);
  const block = area.value.slice(start, area.selectionEnd);
  const moved = deeper ? block.replace(/^/gm, "  ") : block.replace(/^ {1,2}/gm, "");
  type(moved);
  if (moved.includes("\n")) area.setSelectionRange(start, start + moved.length);
}

area.addEventListener("input", () => {
  draw();
  clearTimeout(timer);
  timer = setTimeout(check, PAUSE_MS);
});

// Tab is left alone, so that the keyboard can always leave the editor.
area.addEventListener("keydown", (event) => {
  const command = (event.ctrlKey || event.metaKey) && !event.altKey;
  if (command && event.key === "s") form.requestSubmit();
  else if (command && ["[", "]"].includes(event.key)) indent(event.key === "]");
  else if (event.key === "Enter" && !event.isComposing) newLine();
  else return;
  event.preventDefault();
});

document.getElementById("review").addEventListener("saved", () => (saved = area.value));
addEventListener("beforeunload", (event) => area.value !== saved && event.preventDefault());
addEventListener("focus", check);

draw();
check();

// What every page does: forms, dialogs, copying, and following work in progress.

import { announceArrival, submit } from "./forms.js";
import { follow } from "./live.js";

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  for (const line of form.querySelectorAll("input:not([type])")) line.value = line.value.trim();
  const button = event.submitter ?? form.querySelector("button.primary");
  submit(form, new FormData(form, button), button);
});

document.addEventListener("click", ({ target }) => {
  const { opens, closes, copies } = target.closest("button")?.dataset ?? {};
  if (opens) open(document.getElementById(opens));
  if (closes === "") target.closest("dialog").close();
  if (copies === "") copy(target.closest("button"));
  target.closest("summary")?.parentNode.setAttribute("data-chosen", "");
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (!event.target.matches(".composer textarea")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

function open(dialog) {
  dialog.querySelector(".result").replaceChildren();
  dialog.showModal();
}

async function copy(button) {
  const text = button.closest("figure, li").querySelector("pre");
  try {
    await navigator.clipboard.writeText(text.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(text); // plain http has no clipboard
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

// Going back restores a page with the button that left it still busy.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

if (location.hash === "#add" && document.getElementById("add")) {
  history.replaceState(null, "", location.pathname + location.search);
  open(document.getElementById("add"));
}
for (const link of document.querySelectorAll(".top [aria-current], .tabs [aria-current]")) {
  link.parentNode.scrollLeft = link.offsetLeft - link.parentNode.clientWidth / 2;
}
announceArrival();
follow();

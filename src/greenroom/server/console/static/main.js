// What every page does: forms, dialogs, copying, and following work in progress.

import { forgetOthersChats } from "./chats.js";
import { closed, open } from "./dialogs.js";
import { hold, valuesOf } from "./fields.js";
import { announceArrival, catchUp, submit } from "./forms.js";
import { follow } from "./live.js";
import { watchSignIn } from "./session.js";

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  const button = event.submitter ?? form.querySelector("button.primary");
  submit(form, valuesOf(form, button), button);
});

document.addEventListener("input", ({ target }) => target.form?.method === "post" && hold(target.form));
document.addEventListener("close", ({ target }) => closed(target), { capture: true });

// The second click of a double click neither sends again, nor presses what the first has put there.
let firstClicked;
function ignoreSecondClick(event) {
  const control = event.target.closest("a, button");
  if (event.detail < 2) return void (firstClicked = control);
  const sends = control?.form && control.type === "submit";
  if (!control || !(sends || (firstClicked && firstClicked !== control))) return;
  event.preventDefault();
  event.stopPropagation();
}
document.addEventListener("click", ignoreSecondClick, { capture: true });

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  const { opens, closes, copies, catchesUp } = button?.dataset ?? {};
  if (opens) open(document.getElementById(opens), button);
  if (closes === "") target.closest("dialog").close();
  if (copies === "") copy(button);
  if (catchesUp === "") catchUp(button);
  target.closest("summary")?.parentNode.setAttribute("data-chosen", "");
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  if (!event.target.matches(".composer textarea")) return;
  event.preventDefault();
  event.target.form.requestSubmit();
});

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
forgetOthersChats();
announceArrival();
watchSignIn();
follow();

// The question that comes before a change, with what the change would break.

import { element } from "./dom.js";

export function confirmed(button, question, warnings = []) {
  const dialog = document.getElementById("confirm");
  const yes = dialog.querySelector("[value=yes]");
  const notes = dialog.querySelector("#confirm-warnings");
  dialog.querySelector("#confirm-question").textContent = question || "Go ahead?";
  notes.replaceChildren(...warnings.map((text) => element("p", "note warn", text)));
  notes.hidden = !warnings.length;
  yes.textContent = button.textContent;
  yes.classList.toggle("danger", button.classList.contains("danger") || warnings.length > 0);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

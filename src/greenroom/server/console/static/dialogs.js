// A dialog opens with what is stored, and forgets what was typed when it closes.

import { discard, hold } from "./fields.js";
import { reread } from "./live.js";

export function open(dialog, opener) {
  const form = dialog.querySelector("form");
  if (!form.querySelector("[aria-busy]")) discard(form);
  hold(form);
  dialog.dispatchEvent(new CustomEvent("opening", { detail: opener }));
  dialog.showModal();
}

export function closed(dialog) {
  const form = dialog.querySelector("form[method=post]");
  // One that is still being sent comes back with its answer.
  if (!form || dialog.open || form.querySelector("[aria-busy]")) return;
  const madeAChange = form.querySelector(".final");
  discard(form);
  if (madeAChange) reread();
}

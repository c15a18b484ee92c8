// Text reaches the page only through `element`, and markup only from the server's templates.

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/** Runs `change`, which redraws what is in `holder`, and keeps what the reader opened or focused. */
export function redraw(holder, change) {
  const sections = () => [...holder.querySelectorAll("details[data-key]")];
  const focusable = () => [...holder.querySelectorAll("a, button, summary, [tabindex]")];
  const chosen = new Map(
    sections().filter((s) => "chosen" in s.dataset).map((s) => [s.dataset.key, s.open]),
  );
  const focused = focusable().indexOf(document.activeElement);
  change();
  for (const section of sections().filter((s) => chosen.has(s.dataset.key))) {
    section.open = chosen.get(section.dataset.key);
    section.dataset.chosen = "";
  }
  focusable()[focused]?.focus({ preventScroll: true });
}

export function toast(note, { stays }) {
  const close = element("button", "quiet", "Dismiss");
  const shown = element("div", "toast", note, close);
  close.addEventListener("click", () => shown.remove());
  document.getElementById("toasts").append(shown);
  if (!stays) setTimeout(() => shown.remove(), 5000);
}

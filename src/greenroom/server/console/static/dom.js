// Text reaches the page only through `element`, and markup only from the server's templates.

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function parsed(html) {
  return new DOMParser().parseFromString(html, "text/html").body;
}

// What the reader or a script has done to an element, and the server cannot know.
const OURS = ["data-chosen", "aria-busy", "aria-disabled", "aria-invalid"];
const LEFT_ALONE = "[data-own], [data-held], noscript";

/**
 * Makes `old` look like `fresh`, and changes only what differs. So a press, a selection, the focus,
 * typed text and scroll positions all outlive it. What is in `data-grows` arrives by itself, a
 * script draws what is `data-own`, and a form that is `data-held` is being filled in.
 */
export function redraw(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches(LEFT_ALONE)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (OURS.includes(name) || (name === "open" && old.matches("[data-chosen], dialog"))) continue;
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  if (!old.matches("[data-grows], .result")) redrawWithin(old, fresh);
}

export function redrawWithin(old, fresh) {
  const unused = new Map();
  for (const node of [...old.childNodes].reverse()) {
    const name = identity(node);
    if (!unused.get(name)?.push(node)) unused.set(name, [node]);
  }
  const pairs = [...fresh.childNodes].map((node) => [unused.get(identity(node))?.pop(), node]);
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) redraw(kept, node);
    // Text gives way, since an element that moves loses its focus.
    while (kept instanceof Element && next instanceof Text) next = next.nextSibling;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

/** A form never turns into another, so a press that began on one cannot end on another. */
function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  const named = ["id", "data-key", "action"].map((name) => node.getAttribute(name));
  if (node.matches("form.action")) named.push(new URLSearchParams(new FormData(node)));
  if (node.matches("li, tr")) named.push(node.querySelector("dialog")?.id);
  return [node.nodeName, node.classList[0], ...named].join(" ");
}

export function toast(note, { stays }) {
  const close = element("button", "quiet", "Dismiss");
  const shown = element("div", "toast", note, close);
  close.addEventListener("click", () => shown.remove());
  document.getElementById("toasts").append(shown);
  if (!stays) setTimeout(() => shown.remove(), 5000);
}

// What someone has typed into a form, as against what the server showed there.

import { element } from "./dom.js";

const TEXT = "textarea[name], input[name]:is(:not([type]), [type=text])";
const isTick = (field) => field.type === "checkbox" || field.type === "radio";
const fieldsOf = (form) => [...form.querySelectorAll(":is(input, select, textarea)[name]:not([type=hidden])")];
const typed = (field) => (isTick(field) ? field.checked : field.value);

export function labelOf(field) {
  const label = field?.labels?.[0];
  return (label?.matches(".check") ? label : label?.querySelector("span"))?.textContent.trim();
}

/** What the field held at first. A browser drops or rewrites the line ends of what it is given. */
function shown(field) {
  if (isTick(field)) return field.defaultChecked;
  if (field.options) return ([...field.options].find((each) => each.defaultSelected) ?? field.options[0])?.value ?? "";
  return field.defaultValue.replace(/\r\n?|\n/g, field.type === "textarea" ? "\n" : "");
}

export const isEdited = (form) => fieldsOf(form).some((field) => typed(field) !== shown(field));

/** The newest change that the page had seen when it drew this. */
const seenAt = (node) => node.closest("[data-seen]")?.dataset.seen ?? "";

/** From now on no redraw changes the form, so it goes on saying what it showed. */
export function hold(form) {
  Object.assign(form.dataset, { seen: seenAt(form), held: "" });
}

export function discard(form) {
  form.reset();
  for (const field of fieldsOf(form)) field.ariaInvalid = null;
  for (const note of form.querySelectorAll(".theirs")) note.remove();
  form.querySelector(".result")?.replaceChildren();
  delete form.dataset.held; // It keeps its mark until a redraw, as it may have missed one.
}

/** A field that nobody touched goes back exactly as it came. A typed line loses its outer spaces. */
export function valuesOf(form, button) {
  const texts = new Map();
  for (const field of form.querySelectorAll(TEXT)) {
    if (field.matches(":disabled")) continue;
    const edited = field.hasAttribute("type") || field.type === "textarea" ? field.value : field.value.trim();
    const text = field.value === shown(field) ? field.defaultValue : edited;
    texts.set(field.name, [...(texts.get(field.name) ?? []), text]);
  }
  const sent = [...new FormData(form, button)].map(([name, value]) => [name, texts.get(name)?.shift() ?? value]);
  return new URLSearchParams([...sent, ["seen", seenAt(form)]]);
}

/** Returns a function that types the same edits into a newer copy of the form. */
export function editsOf(form) {
  const namesakes = (within, { name }) => fieldsOf(within).filter((each) => each.name === name);
  const edits = fieldsOf(form)
    .filter((field) => typed(field) !== shown(field))
    .map((field) => ({
      name: field.name,
      label: labelOf(field) ?? field.ariaLabel ?? field.name,
      place: namesakes(form, field).indexOf(field),
      before: shown(field),
      mine: typed(field),
    }));
  return (newer) => {
    for (const edit of edits) {
      const field = namesakes(newer, edit)[edit.place];
      if (!field) {
        newer.querySelector(".result")?.append(element("p", "note warn lines", `Type this again. ${edit.label}: ${edit.mine}`));
        continue;
      }
      const theirs = shown(field);
      field[isTick(field) ? "checked" : "value"] = edit.mine;
      if (theirs === edit.before || theirs === edit.mine) continue;
      const said = field.options ? field.querySelector("[selected]")?.text : theirs;
      (field.closest(".field") ?? field.parentNode).append(element("small", "theirs note warn lines", `Yours replaces: ${said || "nothing"}`));
    }
  };
}

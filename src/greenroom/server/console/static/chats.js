// The playground's chats last as long as their browser tab, and belong to the sign-in that had them.

import { signIn } from "./session.js";

const PREFIX = "chat 1 "; // with the version of what is stored
const keyOf = (name) => `${PREFIX}${signIn()} ${name}`;

export function loadChat(name) {
  return JSON.parse(sessionStorage.getItem(keyOf(name)));
}

/** Returns whether the browser had room for it. */
export function saveChat(name, chat) {
  try {
    sessionStorage.setItem(keyOf(name), JSON.stringify(chat));
    return true;
  } catch {
    sessionStorage.removeItem(keyOf(name));
    return false;
  }
}

export function forgetOthersChats() {
  for (const key of Object.keys(sessionStorage)) {
    if (key.startsWith("chat ") && !key.startsWith(keyOf(""))) sessionStorage.removeItem(key);
  }
}

// A one-time link holds its token after the `#`, which no log, proxy or link preview is sent.

import { submit } from "./forms.js";

function useLink() {
  const link = new URLSearchParams(location.hash.slice(1)).get("link");
  if (!link) return;
  history.replaceState(null, "", location.pathname);
  const form = document.getElementById("sign-in");
  submit(form, { link }, form.querySelector("button"));
}

addEventListener("hashchange", useLink);
useLink();

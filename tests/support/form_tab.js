// What test_every_form.py does inside a page. It runs before the page's own scripts.

// A tab in the background follows nothing, and so goes stale.
Object.defineProperty(document, "hidden", { value: true });

{
  const SEND = "button:not([type=button])";
  const plain = fetch;
  let elsewhere;

  // The test hears the answer to each form that the page itself sends.
  window.fetch = async (url, options) => {
    const response = await plain(url, options);
    if (options?.method === "POST" && !options.signal) await note(await response.clone().json());
    return response;
  };

  const put = (field, value) => {
    field.value = value;
    field.dispatchEvent(new Event("input", { bubbles: true }));
  };

  window.trial = {
    /** Gives a page's status, its forms and its links within the console. */
    async describe(address) {
      const response = await fetch(address);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const forms = [...page.querySelectorAll("form[method=post]")].map((form) => ({
        action: form.getAttribute("action"),
        label: form.querySelector(SEND).textContent.trim(),
        look: form.querySelector(SEND).className,
        dialog: form.closest("dialog")?.id ?? null,
        names: [...form.elements].map((field) => field.name).join(),
      }));
      const links = [...page.querySelectorAll("a[href]")]
        .map((link) => new URL(link.getAttribute("href"), response.url))
        .filter((to) => to.origin === origin);
      return [response.status, forms, links.map((to) => to.pathname + to.search)];
    },

    /** Gives the fields values that their form takes, and that differ with the number. */
    type(fields, [number, identities, contents]) {
      let differs = false;
      for (const field of fields.filter((each) => each.type !== "checkbox")) {
        const numbered = /Text \d/.test(field.value) && field.value.replace(/Text \d/, "Text %d");
        const text = contents[field.name] || numbered || (!field.value && identities[field.name]);
        if (text) put(field, text.replace("%d", number));
        differs ||= text && text.includes("%d");
      }
      const choice = fields.findLast((each) => each.options);
      const others = [...(choice?.options ?? [])].filter((option) => !option.defaultSelected);
      if (choice && !differs) put(choice, others[(number - 1) % others.length].value);
    },

    /** Changes every field, to anything. */
    scribble(fields) {
      for (const field of fields) {
        if (field.type === "checkbox") field.click();
        else if (field.options) put(field, field[(field.selectedIndex + 1) % field.length].value);
        else put(field, field.type === "date" ? "2999-01-01" : "77");
      }
    },

    /** Begins to send the form as another tab would, with every question agreed to. */
    async sendElsewhere(form) {
      const { post } = await import("/static/session.js");
      const { valuesOf } = await import("/static/fields.js");
      const fields = valuesOf(form, form.querySelector(SEND));
      const { signal } = (elsewhere = new AbortController());
      const send = async (headers) => {
        const answer = await (await post(form.getAttribute("action"), fields, { headers, signal })).json();
        return answer.confirm ? send({ "X-Confirm": answer.confirm }) : answer;
      };
      trial.answerElsewhere = send().catch(() => {});
    },

    leaveElsewhere: () => elsewhere.abort(),
  };
}

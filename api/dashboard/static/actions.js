// The forms that name one of these in `data-action`. Each returns what to tell the user.
import { show } from "./live.js";
import { post, whileBusy } from "./requests.js";

const WARNINGS_SHOWN = 5;

const actions = {
  async cancel(form) {
    await post(form.action);
  },

  async resume(form) {
    const amount = form.elements.amount.valueAsNumber;
    const budgets = { trials: { trials: amount }, seconds: { time_s: amount }, minutes: { time_s: 60 * amount } };
    await post(form.action, budgets[form.elements.unit.value]);
  },

  async copy() {
    const command = document.getElementById("command");
    try {
      await navigator.clipboard.writeText(command.textContent);
      return "Copied.";
    } catch {
      // Browsers offer the clipboard only over TLS or on loopback.
      getSelection().selectAllChildren(command);
      return "It is selected; copy it with your keyboard.";
    }
  },

  async import(form, say) {
    say("Importing…");
    const { read, imported, warnings } = await post(form.action, form.elements.log.files[0]);
    const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
    show(document.querySelector("main"), page.querySelector("main").innerHTML);
    const summary = `Read ${read} record${read === 1 ? "" : "s"}; ${imported} new or better.`;
    return [summary, ...warnings.slice(0, WARNINGS_SHOWN)].join("\n");
  },
};

export function handleActions() {
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.dataset.action) return;
    event.preventDefault();
    whileBusy(form, (say) => actions[form.dataset.action](form, say));
  });
}

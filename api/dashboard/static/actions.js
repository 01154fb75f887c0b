// The forms that name one of these in `data-action`. Each returns what to tell the user.
import { show } from "./live.js";
import { post, send, whileBusy } from "./requests.js";

const WARNINGS_SHOWN = 5;
const DAY_S = 86400;
const SAVING_MS = 60_000;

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

  async deleteJob(form) {
    if (!confirm("Delete this job and its trials? Its best records are kept.")) return;
    await send(form.action, { method: "DELETE" });
    location.replace("/");
  },

  async prune(form) {
    if (!confirm("Remove these trials? Defaults, new bests and records are kept.")) return;
    const { pruned } = await post(form.action, { older_than_s: form.elements.days.valueAsNumber * DAY_S });
    return `Pruned ${counted(pruned, "trial")}.`;
  },

  async retract(form) {
    if (!confirm("Retract this record? Compiles that ask this server will no longer get it.")) return;
    await send(form.action, { method: "DELETE" });
    await showAgain();
    document.querySelector("main").focus();
  },

  // A plain link would fail in silence, as after the session has ended.
  async download(form) {
    const href = URL.createObjectURL(await (await send(form.action)).blob());
    Object.assign(document.createElement("a"), { href, download: form.dataset.file }).click();
    setTimeout(() => URL.revokeObjectURL(href), SAVING_MS);
  },

  async import(form, say) {
    say("Importing…");
    const [file] = form.elements.log.files;
    const { read, imported, skipped, warnings } = await post(`${form.action}?${new URLSearchParams({ name: file.name })}`, file);
    await showAgain();
    const dropped = skipped ? ` Skipped ${counted(skipped, "line")}:` : "";
    const lines = [`Read ${counted(read, "record")}; ${imported} new or better.${dropped}`, ...warnings.slice(0, WARNINGS_SHOWN)];
    if (skipped > WARNINGS_SHOWN) lines.push(`and ${skipped - WARNINGS_SHOWN} more`);
    return lines.join("\n");
  },
};

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

async function showAgain() {
  const page = new DOMParser().parseFromString(await (await send(location.href)).text(), "text/html");
  show(document.querySelector("main"), page.querySelector("main").innerHTML);
}

export function handleActions() {
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (!form.dataset.action) return;
    event.preventDefault();
    whileBusy(form, (say) => actions[form.dataset.action](form, say));
  });
}

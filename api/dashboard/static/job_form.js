// The form for a new job: shows the chosen part, uploads a model, and puts errors at their fields.
import { post, whileBusy } from "./requests.js";

const form = document.getElementById("new-job");
const uploads = new WeakMap();
// Sending the same form again after a lost answer must not start a second job.
let key;

function noteChange() {
  key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  for (const part of form.querySelectorAll("[data-when]")) {
    const [name, value] = part.dataset.when.split("=");
    part.hidden = part.disabled = form.elements[name].value !== value;
  }
  form.elements.time_s.placeholder = form.elements.trials.value.trim() ? "no limit" : "60s";
}

// The page is never cached, so going back to it would empty it.
const remembered = () => [...form.elements].filter((c) => c.name && c.type !== "file");

function remember() {
  history.replaceState(remembered().map((c) => (c.type === "radio" ? c.checked : c.value)), "");
}

function recall() {
  if (history.state?.length === remembered().length) {
    remembered().forEach((c, at) => (c[c.type === "radio" ? "checked" : "value"] = history.state[at]));
  }
  noteChange();
}

const controls = (within = "") => [...form.querySelectorAll(`${within} [aria-describedby]:enabled`)];

function typed(part) {
  const filled = controls(`[data-part="${part}"]`).filter((c) => c.type !== "file" && c.value.trim());
  // An error in the source counts its lines from the first, blank or not.
  return Object.fromEntries(filled.map((c) => [c.name, c.name === "source" ? c.value : c.value.trim()]));
}

function showErrors(names, message) {
  const wrong = controls().filter((control) => names.includes(control.name));
  for (const control of controls()) {
    const isWrong = wrong.includes(control);
    control.ariaInvalid = String(isWrong);
    control.closest(".field").querySelector(".error").textContent = isWrong ? message : "";
    if (isWrong) control.closest("details")?.setAttribute("open", "");
  }
  wrong[0]?.focus();
  if (message && !wrong.length) throw new Error(message);
}

async function uploaded(file, all, say) {
  if (!file) throw new Error("choose an ONNX file");
  say("Uploading the model…");
  const body = new FormData();
  for (const each of all) body.append("file", each);
  if (!uploads.has(file)) uploads.set(file, (await post("/v1/models?once=true", body)).id);
  return uploads.get(file);
}

async function start(say) {
  showErrors([]);
  const body = { kind: form.elements.kind.value, fields: typed("fields"), job: typed("job"), key };
  const files = [...form.elements.model.files];
  const file = files.find((each) => each.name.endsWith(".onnx")) ?? files[0];
  const reusesUpload = body.kind === "model" && uploads.has(file);
  if (body.kind === "model") {
    try {
      // With a tolerance, the answer is a command that reads the model where it is.
      if (!body.fields.tolerance) body.fields.model = await uploaded(file, files, say);
    } catch (error) {
      return showErrors(["model"], error.message);
    }
    body.fields.file = file?.name.slice(-200);
    body.job.name ??= body.fields.file;
  }
  say("Checking the workload…");
  const { url, fields, detail } = await post("/jobs/new", body);
  if (url) return location.assign(url);
  if (reusesUpload && detail.includes("there is no model")) {
    // The server drops an upload with its job, or after a while.
    uploads.delete(file);
    return start(say);
  }
  showErrors(fields, detail);
}

form.addEventListener("input", noteChange);
form.addEventListener("change", remember);
addEventListener("pageshow", recall);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  remember();
  whileBusy(form, start);
});
recall();

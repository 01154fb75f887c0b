// Sends a form's work to the server, and says in its <output> how that went.
const NO_ANSWER = "The server does not answer. Try again.";

export async function send(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (!response) throw new Error(NO_ANSWER);
  if (response.status === 401) throw new Error("Your session has ended. Sign in again in a new tab, then retry.");
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.detail ?? `The server answered with status ${response.status}.`);
}

export async function post(url, body) {
  const isRaw = body instanceof Blob || body instanceof FormData;
  return (await send(url, { method: "POST", body: isRaw ? body : JSON.stringify(body) })).json();
}

// For when a page is live again, which makes them untrue.
export function clearErrors() {
  for (const output of document.querySelectorAll("output.error")) output.value = "";
}

export async function whileBusy(form, work) {
  if (form.ariaBusy === "true") return;
  const output = form.querySelector("output");
  const say = (text, kind = "muted") => Object.assign(output, { value: text ?? "", className: kind });
  form.ariaBusy = "true";
  try {
    say("");
    say(await work(say));
  } catch (error) {
    say(error.message, "error");
  } finally {
    form.ariaBusy = "false";
  }
}

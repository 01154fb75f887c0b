// Sends a form's work to the server, and says in its <output> how that went.
export async function post(url, body) {
  let response;
  try {
    response = await fetch(url, { method: "POST", body: body instanceof Blob ? body : JSON.stringify(body) });
  } catch {
    throw new Error("The server does not answer. Try again.");
  }
  if (response.status === 401) throw new Error("Your session has ended. Sign in again in a new tab, then retry.");
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.detail ?? `The server answered with status ${response.status}.`);
  return answer;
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

// Keeps a page's content equal to the server's, without disturbing focus or typing.
import { clearErrors } from "./requests.js";

const RETRY_MS = 1500;

export function follow(main, afterChange) {
  const url = new URL(location);
  url.searchParams.set("live", "1");
  let source, retry;

  function stop() {
    clearTimeout(retry);
    source?.close();
  }

  function connect() {
    stop();
    // A browser has six connections for a server, so hidden tabs hold none.
    if (document.hidden) return;
    source = new EventSource(url);
    source.onmessage = (event) => {
      const { html, trouble } = JSON.parse(event.data);
      showConnection(trouble);
      show(main, html);
      afterChange();
    };
    source.onerror = () => {
      const wasRefused = source.readyState === EventSource.CLOSED;
      stop();
      showConnection("The server does not answer");
      retry = setTimeout(connect, RETRY_MS);
      if (wasRefused) signInIfNeeded();
    };
  }

  document.addEventListener("visibilitychange", connect);
  addEventListener("pagehide", stop);
  addEventListener("pageshow", (event) => event.persisted && connect());
  connect();
}

async function signInIfNeeded() {
  const response = await fetch(location.href).catch(() => null);
  if (response?.status === 401) location.reload();
}

function showConnection(trouble) {
  const [light, banner] = ["connection", "trouble"].map((id) => document.getElementById(id));
  const word = trouble ? "Reconnecting" : "Live";
  const text = trouble ? `${trouble}. What you see may be out of date.` : "";
  // Screen readers announce each write.
  if (light.textContent === word && banner.textContent === text) return;
  if (!trouble && light.textContent) clearErrors();
  light.textContent = word;
  light.classList.toggle("lost", Boolean(trouble));
  banner.hidden = !trouble;
  banner.textContent = text;
}

export function show(main, html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  updateChildren(main, template.content);
}

function updateChildren(parent, wanted) {
  const keyed = new Map([...parent.children].filter((e) => e.id).map((e) => [e.id, e]));
  const wantedIds = new Set([...wanted.children].map((element) => element.id));
  for (const [id, element] of keyed) if (!wantedIds.has(id)) element.remove();
  let next = parent.firstChild;
  for (const fresh of [...wanted.childNodes]) {
    // Moving an element would take the focus from it, so text before it goes instead.
    while (fresh.id && keyed.has(fresh.id) && next && !next.id) next = removed(next);
    const old = fresh.id ? keyed.get(fresh.id) : next && !next.id && next;
    if (!old || old.nodeName !== fresh.nodeName) {
      parent.insertBefore(fresh, next);
      continue;
    }
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old, next);
    update(old, fresh);
  }
  while (next) next = removed(next);
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function update(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  // Scripts and people own what is inside a `data-keep` element; only its data follows the server.
  const isKept = "keep" in fresh.dataset;
  for (const { name, value } of fresh.attributes) {
    const isOurs = !isKept || name.startsWith("data-");
    if (isOurs && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  if (isKept) return;
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  updateChildren(node, fresh);
}

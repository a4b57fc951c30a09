// Asks for the page again each second, and replaces only what has changed, so that focus and scrolling stay.

const PAUSE_MS = 1000;
const TIMEOUT_MS = 15000;

/** The ETag of what is shown. */
let shown = "";
/** Ends the request or the pause that is under way. */
let round = new AbortController();

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!old.hasAttribute("data-live")) return old.replaceWith(fresh);
  const kept = new Map([...old.children].map((child) => [child.id, child]));
  const wanted = [...fresh.children];
  const ids = new Set(wanted.map((child) => child.id));
  kept.forEach((child, id) => ids.has(id) || child.remove());
  let next = old.firstElementChild;
  for (const child of wanted) {
    const own = kept.get(child.id);
    if (own && own === next) next = own.nextElementSibling;
    else old.insertBefore(own ?? child, next);
    if (own) update(own, child);
  }
}

/** @param {AbortSignal} signal */
async function refresh(signal) {
  const response = await fetch(location.href, {
    headers: { "If-None-Match": shown },
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  if (response.status === 304) return;
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const focused = document.activeElement?.id ?? "";
  for (const id of ["troubles", "page"]) {
    const [old, fresh] = [document, page].map((each) => each.getElementById(id));
    if (old && fresh) update(old, fresh);
  }
  document.getElementById(focused)?.focus({ preventScroll: true });
  shown = response.headers.get("ETag") ?? "";
}

/** @param {Event} event */
function filter(event) {
  const form = event.target instanceof Element && event.target.closest("form#filters");
  if (!(form instanceof HTMLFormElement)) return;
  event.preventDefault();
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  history.replaceState(null, "", `?${new URLSearchParams(fields.filter(([, value]) => value))}`);
  round.abort();
}

document.addEventListener("input", filter);
document.addEventListener("submit", filter);

while (document.getElementById("page")) {
  const { signal } = (round = new AbortController());
  const isLost = document.hidden ? false : await refresh(signal).then(() => false, () => true);
  if (signal.aborted) continue;
  document.getElementById("lost")?.toggleAttribute("hidden", !isLost);
  await new Promise((resume) => {
    setTimeout(resume, PAUSE_MS);
    signal.addEventListener("abort", resume);
  });
}

export {};

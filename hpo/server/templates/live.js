const REFRESH_MILLISECONDS = 2000;
const PATIENCE_MILLISECONDS = 15000;

document.addEventListener("submit", (event) => {
  const question = event.target.getAttribute("data-confirm");
  if (question && !confirm(question)) event.preventDefault();
});
document.addEventListener("change", (event) => {
  if (event.target.hasAttribute("data-submits")) event.target.form.requestSubmit();
});

document.addEventListener("click", ({ target }) => {
  const source = document.getElementById(target.getAttribute?.("data-copies"));
  if (!source) return;
  getSelection().selectAllChildren(source);
  // Unlike navigator.clipboard, this also works where a lab serves the pages over plain HTTP.
  if (document.execCommand("copy")) target.textContent = "Copied";
});

let pressing = false;
for (const name of ["pointerdown", "pointerup", "pointercancel", "blur"]) {
  addEventListener(name, () => (pressing = name === "pointerdown"));
}

// Changes only what differs, so that scroll, focus, ticks and typing all stay. Ids pair elements.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.hasAttribute("data-chart")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    const typed = name === "value" && old.type === "text";
    if (name === "open" || typed || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const named = new Map();
  for (const child of [...old.children].filter((each) => each.id)) {
    wanted.has(child.id) ? named.set(child.id, child) : child.remove();
  }
  let next = old.firstChild;
  const dropNext = () => ([next] = [next.nextSibling, next.remove()]);
  for (const child of [...fresh.childNodes]) {
    const alike = next && !next.id && next.nodeName === child.nodeName;
    const match = child.id ? named.get(child.id) : alike && next;
    while (match && next !== match && !next.id) dropNext();
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match || child, next);
    if (match) morph(match, child);
  }
  while (next) dropNext();
}

function notify(which) {
  for (const notice of document.querySelectorAll("#notices > *")) notice.hidden = notice.id !== which;
  document.getElementById("live").classList.toggle("stale", Boolean(which));
}

async function refresh(live) {
  const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
  const answer = await fetch(live.dataset.address, { signal }).catch(() => null);
  const text = answer?.ok && (await answer.text().catch(() => null));
  const fresh = text && new DOMParser().parseFromString(text, "text/html").getElementById("live");
  notify(fresh ? null : ({ 401: "logged-out", 404: "deleted" }[answer?.status] ?? "unreachable"));
  if (!fresh || pressing) return;
  const focused = document.activeElement;
  morph(live, fresh);
  if (focused.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  window.drawFigures?.();
  window.showTicks?.();
}

async function keepLive(live) {
  while (live) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    if (!document.hidden) await refresh(live);
  }
}

keepLive(document.getElementById("live"));

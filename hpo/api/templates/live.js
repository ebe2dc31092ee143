document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Keeps the element #live as the server would render it now.
async function refresh(live) {
  try {
    const answer = await fetch(location.href);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.getElementById("live");
    if (!fresh) return;
    if (fresh.dataset.version !== live.dataset.version) location.reload(); // Its charts are stale.
    else if (fresh.innerHTML !== live.innerHTML) live.replaceChildren(...fresh.childNodes);
  } catch {
    // The service is restarting; the next turn will find it.
  }
}

async function keepLive(live) {
  while (live) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    if (!document.hidden) await refresh(live);
  }
}

keepLive(document.getElementById("live"));

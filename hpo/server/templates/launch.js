// Keeps the reading of the data and the table of dimensions in step with the form's choices.
const form = document.getElementById("launch");
const byId = (id) => document.getElementById(id);
const READING = ["bars", "dataset", "held", "features", "symbol", "symbols", "date_format", "timezone", "decimal", "encoding", "columns"];
const TASK = ["kind", "agent", "env", "data", "more"];
const ofDimension = (name) => name.includes(".");
const entries = () => [...new FormData(form)].filter(([, value]) => typeof value === "string");
const valuesOf = (name, among = entries()) => among.filter(([own]) => own === name).map(([, value]) => value);

// One request at a time, each with the form as the one before has left it.
let work = Promise.resolve();
let pending = 0;
function queue(task) {
  pending += 1;
  work = work.then(task).catch(console.error).finally(() => (pending -= 1));
}

async function rendered(step, body = new FormData(form)) {
  body.set("step", step);
  const headers = { Accept: "text/html" };
  const text = await fetch("/launch", { method: "POST", body, headers }).then((r) => r.text(), () => "");
  return new DOMParser().parseFromString(text, "text/html");
}

async function checkData() {
  const [file] = form.elements.bars.files;
  const uploading = file || valuesOf("held").length || valuesOf("uploaded").length;
  const sent = new Set(valuesOf("dataset"));
  // The old reading stays in place meanwhile, or the page would jump under a click.
  byId("reading").classList.add("stale");
  if (!byId("reading").textContent) byId("reading").textContent = uploading || sent.size ? "Reading the data…" : "";
  const fresh = await rendered("check");
  const alert = fresh.querySelector("[role=alert]");
  document.querySelector("[role=alert]")?.remove();
  if (!fresh.getElementById("reading")) {
    byId("reading").textContent = alert?.textContent ?? "The service did not answer. Try again.";
    return;
  }
  if (uploading) {
    if (file === form.elements.bars.files[0]) form.elements.bars.value = "";
    const choices = fresh.getElementById("choices");
    for (const tick of form.querySelectorAll("[name=dataset]")) {
      const own = choices.querySelector(`[name=dataset][value="${CSS.escape(tick.value)}"]`);
      if (own && tick.checked !== sent.has(tick.value)) own.checked = tick.checked; // It was changed meanwhile.
    }
    byId("choices").replaceWith(choices);
  }
  byId("reading").replaceWith(fresh.getElementById("reading"));
  if (alert) {
    byId("reading").prepend(alert);
    byId("how-to-read").open = true;
  }
}

// Gives each field its value by name. A browser would go by position, in lists that have changed.
function restore(root, saved) {
  for (const field of root.querySelectorAll("[name]:not([type=file], [type=hidden])")) {
    const values = valuesOf(field.name, saved);
    if (field.type === "checkbox" || field.type === "radio") field.checked = values.includes(field.value);
    else if (values.length) field.value = values[0];
  }
}

async function listDimensions(saved) {
  const typed = () => saved ?? entries();
  const changed = () => typed().filter(([name, how]) => name.startsWith("how.") && how !== "search");
  if (!byId("space").open && !changed().length) return;
  const body = new FormData();
  for (const [name, value] of typed()) if (!ofDimension(name)) body.append(name, value);
  const table = (await rendered("dimensions", body)).getElementById("dimensions");
  if (!table) return;
  for (const [name] of changed()) {
    const row = table.querySelector(`#dimension-${CSS.escape(name.slice("how.".length))}`);
    if (row) restore(row, typed());
    byId("space").open = true;
  }
  const focused = document.activeElement.name;
  byId("dimensions").replaceWith(table);
  if (focused && ofDimension(focused)) form.elements[focused]?.focus({ preventScroll: true });
}

form.addEventListener("change", ({ target: { name } }) => {
  if (name === "bars") for (const tick of form.querySelectorAll("[data-built-in]")) tick.checked = false;
  if (READING.includes(name)) queue(checkData);
  if (READING.includes(name) || TASK.includes(name)) queue(() => listDimensions());
});
byId("check").addEventListener("click", () => queue(checkData));
byId("space").addEventListener("toggle", () => byId("space").open && queue(() => listDimensions()));

form.addEventListener("submit", (event) => {
  if (!pending) return history.replaceState(entries(), "");
  event.preventDefault();
  work.then(() => form.requestSubmit());
});

if (!document.querySelector("[role=alert]")) {
  const saved = history.state;
  if (saved) {
    restore(form, saved);
    queue(() => listDimensions(saved));
  }
  if (valuesOf("dataset").length) queue(checkData);
}

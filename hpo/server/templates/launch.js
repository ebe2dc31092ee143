// Shows how files were read as soon as they are chosen, and leaves the other fields alone.
const form = document.getElementById("launch");
let checks = 0;

async function checkData() {
  const body = new FormData(form);
  const check = ++checks;
  body.set("step", "check");
  document.getElementById("reading").textContent = "Reading the data…";
  const headers = { Accept: "text/html" };
  const text = await fetch("/launch", { method: "POST", body, headers }).then((r) => r.text(), () => "");
  if (check !== checks) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const alert = fresh.querySelector("[role=alert]");
  document.querySelector("[role=alert]")?.remove();
  if (!fresh.getElementById("reading")) {
    document.getElementById("reading").textContent = alert?.textContent ?? "The service did not answer. Try again.";
    return;
  }
  form.elements.bars.value = "";
  for (const id of ["choices", "reading"]) document.getElementById(id).replaceWith(fresh.getElementById(id));
  if (alert) {
    document.getElementById("reading").prepend(alert);
    document.getElementById("how-to-read").open = true;
  }
}

form.elements.bars.addEventListener("change", () => {
  for (const tick of form.querySelectorAll("#choices input")) tick.checked = false;
  checkData();
});
document.getElementById("check").addEventListener("click", checkData);

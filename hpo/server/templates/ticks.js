// Remembers the studies that are ticked for comparing, through searches and from page to page.
const ticked = new Set(JSON.parse(sessionStorage.getItem("ticked") ?? "[]"));

function showTicks() {
  sessionStorage.setItem("ticked", JSON.stringify([...ticked]));
  for (const tick of document.querySelectorAll("[form=compare]")) tick.checked = ticked.has(tick.value);
  document.getElementById("ticked").hidden = !ticked.size;
  document.querySelector("#ticked span").textContent = [...ticked].join(", ");
}

document.addEventListener("change", ({ target }) => {
  if (target.getAttribute("form") !== "compare") return;
  target.checked ? ticked.add(target.value) : ticked.delete(target.value);
  showTicks();
});
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.id !== "compare") return;
  formData.delete("study");
  for (const name of ticked) formData.append("study", name);
  if (ticked.size > 1) ticked.clear();
  showTicks();
});
document.querySelector("#ticked button").addEventListener("click", () => (ticked.clear(), showTicks()));
addEventListener("pageshow", showTicks);
showTicks();

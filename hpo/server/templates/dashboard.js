// It is added to the stock Optuna dashboard, to link back and to explain what is refused.
const bar = document.createElement("div");
bar.style = "position: fixed; z-index: 2000; left: 50%; bottom: 8px; transform: translateX(-50%); width: max-content; max-width: min(420px, 90vw); font: 14px/1.4 system-ui, sans-serif; text-align: center";
const why = bar.appendChild(document.createElement("p"));
why.style = "margin: 0 0 10px; padding: 10px 14px; border-radius: 6px; background: #fdeaea; color: #1c2430; text-align: left; box-shadow: 0 1px 6px #0005";
why.role = "alert";
why.hidden = true;
const back = bar.appendChild(document.createElement("a"));
back.style = "display: inline-block; padding: 8px 14px; border-radius: 18px; background: #1c2430; color: #fff; text-decoration: none; box-shadow: 0 1px 6px #0005";
back.textContent = "← Back to rainbow-hpo";
back.href = "/";
back.addEventListener("click", () => {
  const study = location.pathname.match(/studies\/(\d+)/);
  back.href = study ? `/from-dashboard/${study[1]}` : "/";
});

const style = document.head.appendChild(document.createElement("style"));
style.textContent = '[aria-label="rename study"], [aria-label="delete study"] { display: none !important; }';

// The dashboard's own messages for most refusals leave the reason out.
const stockFetch = window.fetch;
window.fetch = async (...request) => {
  const answer = await stockFetch(...request);
  if (answer.status === 401 || answer.status === 403) {
    const loggedOut = "You are logged out. Reload the page to log in again.";
    why.textContent = answer.status === 401 ? loggedOut : (await answer.clone().json()).reason;
    why.hidden = false;
  }
  return answer;
};
why.addEventListener("click", () => (why.hidden = true));
document.addEventListener("DOMContentLoaded", () => document.body.append(bar));

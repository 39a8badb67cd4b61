// Refreshes the figures, and loads the what-if result whenever the costs form changes.

import { startPolling } from "./live.js";

const POLL_INTERVAL_MS = 5000;

const form = document.getElementById("costs");
const result = document.getElementById("whatif");
let abortController = new AbortController();
let debounceTimer;

function showError(text) {
  result.replaceChildren(Object.assign(document.createElement("p"), { className: "notice error", textContent: text }));
  result.ariaBusy = null;
}

async function loadPreview() {
  abortController.abort();
  const invalidField = form.querySelector(":invalid");
  if (invalidField) return showError(`${invalidField.labels[0].textContent.trim()}: ${invalidField.validationMessage}`);
  const { signal } = (abortController = new AbortController());
  result.ariaBusy = "true";
  try {
    const response = await fetch(`/guard/whatif?${new URLSearchParams(new FormData(form))}`, { signal });
    if (response.redirected) return location.reload();
    const { body } = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) return showError(body.querySelector("#problem").textContent);
    result.replaceChildren(...body.childNodes);
    result.ariaBusy = null;
  } catch {
    if (!signal.aborted) showError("The server did not respond. Change a cost to try again.");
  }
}

form.addEventListener("input", () => {
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(loadPreview, 250);
});
form.addEventListener("submit", (event) => event.preventDefault());
loadPreview();
startPolling(POLL_INTERVAL_MS);

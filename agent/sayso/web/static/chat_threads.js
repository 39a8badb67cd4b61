// Searches and pages the list of conversations without leaving the open one.

import { refreshPage } from "./live.js";

const SEARCH_DELAY_MS = 200;

const searchField = document.getElementById("thread-search");
const toggleButton = document.getElementById("toggle-threads");
let searchTimer;

function showList(url) {
  history.replaceState(null, "", url);
  refreshPage();
}

searchField.addEventListener("input", () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => {
    const url = new URL(location.href);
    url.searchParams.set("search", searchField.value);
    url.searchParams.delete("after");
    showList(url);
  }, SEARCH_DELAY_MS);
});

document.getElementById("threads").addEventListener("click", (event) => {
  const link = event.target.closest("[data-list-page]");
  if (!link) return;
  event.preventDefault();
  showList(link.href);
});

toggleButton.addEventListener("click", () => (toggleButton.ariaExpanded = String(toggleButton.ariaExpanded !== "true")));

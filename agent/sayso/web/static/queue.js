// Queue navigation, filters, and the failures of approved calls.

import { clearBulkSelection, selection, syncBulkSelection } from "./bulk.js";
import { refreshOptions, refreshPage, startPolling } from "./live.js";
import { successHandlers } from "./forms.js";
import { keyHandlers } from "./keys.js";
import { createStoredMap } from "./stored_map.js";

const MAX_WATCHED_DECISIONS = 200;

const pane = document.getElementById("review");
const getRows = () => [...document.querySelectorAll("#rows [data-review]")];
const failures = document.getElementById("failures");
// The reviews that this tab decided, until their calls succeed or their failures are dismissed.
const decided = createStoredMap("decided");

// The selected review stays selected when the list refreshes.
let selectedId = pane.dataset.subject;
let selectedIndex = 0;

function buildReviewUrl(reviewId) {
  const url = new URL(location.href);
  url.hash = "";
  if (reviewId) url.searchParams.set("review", reviewId);
  else url.searchParams.delete("review");
  return url;
}

refreshOptions.getUrl = () => {
  const url = buildReviewUrl(selectedId);
  const watchedIds = [...selection.keys(), ...decided.keys().slice(-MAX_WATCHED_DECISIONS)];
  if (watchedIds.length) url.searchParams.set("watch", watchedIds);
  return url;
};

async function selectReview(reviewId, historyMethod = "replaceState") {
  selectedId = reviewId;
  history[historyMethod](null, "", buildReviewUrl(reviewId));
  pane.inert = true;
  if (await refreshPage()) document.getElementById(`row-${selectedId}`)?.scrollIntoView({ block: "nearest" });
}

function findAdjacentRow(offset) {
  const rows = getRows();
  const index = rows.findIndex((row) => row.dataset.review === selectedId);
  return rows[index < 0 ? Math.min(selectedIndex - (offset < 0), rows.length - 1) : index + offset];
}

function moveSelection(offset) {
  const row = findAdjacentRow(offset);
  row?.focus();
  if (row) selectReview(row.dataset.review);
}

function syncSelection() {
  const hasReviewParameter = new URLSearchParams(location.search).has("review");
  selectedId ||= pane.dataset.subject;
  pane.inert = Boolean(pane.dataset.subject) && pane.dataset.subject !== selectedId;
  pane.parentElement.classList.toggle("detail-open", hasReviewParameter);
  const index = getRows().findIndex((row) => row.dataset.review === selectedId);
  if (index >= 0) selectedIndex = index;
  for (const id of JSON.parse(failures.dataset.settled)) decided.delete(id);
  syncBulkSelection(JSON.parse(failures.dataset.closed));
}

keyHandlers.j = () => moveSelection(1);
keyHandlers.k = () => moveSelection(-1);
keyHandlers.o = () => pane.focus();
keyHandlers.x = () => document.getElementById(`pick-${selectedId}`)?.click();

successHandlers.selectNextReview = ({ review }) => {
  if (review.status !== "pending") decided.set(review.id, true);
  return selectReview((findAdjacentRow(1) ?? findAdjacentRow(-1))?.dataset.review ?? "");
};
successHandlers.clearSelection = (result) => {
  for (const review of result.decided) if (review.status !== "pending") decided.set(review.id, true);
  clearBulkSelection();
  return selectReview("");
};

failures.addEventListener("click", ({ target }) => {
  if (!target.dataset.dismiss) return;
  decided.delete(target.dataset.dismiss);
  refreshPage();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-review], [data-source-link]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (link.dataset.review) return selectReview(link.dataset.review, "pushState");
  const message = document.querySelector(link.hash);
  message.open = true;
  (message.querySelector("mark") ?? message).scrollIntoView({ block: "center" });
});

const filters = document.querySelector("[data-filters]");
function applyFilters(event) {
  event.preventDefault();
  const parameters = [...new FormData(filters)].filter(([, value]) => value.trim());
  const url = new URL(`/queue?${new URLSearchParams(parameters)}`, location.href);
  // Enter in a text field fires both events, and must add only one history entry.
  if (url.searchParams.toString() === buildReviewUrl("").searchParams.toString()) return;
  history.pushState(null, "", url);
  selectReview("");
}
filters.addEventListener("change", applyFilters);
filters.addEventListener("submit", applyFilters);

function restoreFilters() {
  const parameters = new URLSearchParams(location.search);
  for (const control of filters.elements) {
    if (control.type === "checkbox") control.checked = parameters.has(control.name);
    else control.value = parameters.get(control.name) ?? "";
  }
}

document.addEventListener("regionsupdated", syncSelection);
addEventListener("pageshow", restoreFilters);
addEventListener("popstate", () => {
  restoreFilters();
  selectReview(new URLSearchParams(location.search).get("review") ?? "");
});
syncSelection();
startPolling();

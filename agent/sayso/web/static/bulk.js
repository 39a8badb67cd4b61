// The reviews that are selected for a bulk decision. The selection lasts across pages and filters.

import { showToast } from "./api.js";
import { createStoredMap } from "./stored_map.js";

/** By review id: the digest that the user saw, and what the dialog lists. */
export const selection = createStoredMap("selection");

const bar = document.getElementById("bulk");
const getCheckboxes = () => [...document.querySelectorAll("#rows input")];
const createElement = (name, properties) => Object.assign(document.createElement(name), properties);

/** Deselect the reviews that have closed or changed, and show the selection. */
export function syncBulkSelection(closedIds = []) {
  if (!bar) return;
  for (const id of closedIds) selection.delete(id);
  for (const box of getCheckboxes()) {
    if (selection.get(box.value)?.digest !== box.dataset.digest) selection.delete(box.value);
    box.checked = Boolean(selection.get(box.value));
  }
  const count = selection.keys().length;
  const elsewhereCount = count - getCheckboxes().filter((box) => box.checked).length;
  bar.hidden = !count;
  bar.querySelector("[data-selected-count]").textContent = count;
  bar.querySelector("[data-selected-elsewhere]").textContent = elsewhereCount ? `, ${elsewhereCount} not on this page` : "";
}

export function clearBulkSelection() {
  syncBulkSelection(selection.keys());
}

function toggleReview(box) {
  const getText = (selector) => box.parentElement.querySelector(selector).textContent;
  const { digest, partial } = box.dataset;
  if (!box.checked) selection.delete(box.value);
  else if (selection.keys().length >= bar.dataset.maxSize) showToast(`A selection is limited to ${bar.dataset.maxSize} reviews.`, "error");
  else selection.set(box.value, { digest, tool: getText("code"), summary: getText(".ellipsis"), isPartial: partial !== undefined });
  syncBulkSelection();
}

/** The dialog counts and lists exactly the calls that it will decide. */
function fillDialog(form) {
  const calls = selection.keys().map((id) => ({ id, ...selection.get(id) }));
  const body = { ...JSON.parse(form.dataset.body), reviews: calls.map(({ id, digest }) => ({ id, digest })) };
  form.dataset.body = JSON.stringify(body);
  const verb = body.action === "approve" ? "Approve" : "Reject";
  form.querySelector("h2").textContent = `${verb} ${calls.length} ${calls.length === 1 ? "call" : "calls"}?`;
  form.querySelector("[data-partial-notice]").hidden = !calls.some((call) => call.isPartial);
  const items = calls.map(({ tool, summary, isPartial }) => {
    const item = createElement("li");
    item.append(createElement("code", { textContent: tool }), " ");
    if (isPartial) item.append(createElement("span", { className: "tag warning", textContent: "partly hidden" }));
    item.append(createElement("span", { className: "ellipsis", textContent: summary }));
    return item;
  });
  form.querySelector("[data-selected-list]").replaceChildren(...items);
}

document.getElementById("rows").addEventListener("change", ({ target }) => toggleReview(target));
bar?.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-open]");
  if (button) fillDialog(document.querySelector(`#${button.dataset.open} form`));
  if (target.closest("[data-clear-selection]")) clearBulkSelection();
});

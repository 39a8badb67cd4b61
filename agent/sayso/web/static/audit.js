import { successHandlers } from "./forms.js";
import { keyHandlers } from "./keys.js";

successHandlers.openDiff = ({ parent, thread }) =>
  location.assign(`/audit/diff?${new URLSearchParams({ left: parent, right: thread })}`);

function moveToDifference(offset) {
  const number = Number(location.hash.match(/^#difference-(\d+)$/)?.[1] ?? 0) + offset;
  if (document.getElementById(`difference-${number}`)) location.replace(`#difference-${number}`);
}
keyHandlers.j = () => moveToDifference(1);
keyHandlers.k = () => moveToDifference(-1);

// Only the fieldset of the selected change is shown and submitted.
const changeSelect = document.getElementById("change");
function updateFieldsets() {
  for (const fieldset of document.querySelectorAll("[data-change]")) {
    fieldset.hidden = fieldset.disabled = fieldset.dataset.change !== changeSelect.value;
  }
}
changeSelect?.addEventListener("change", updateFieldsets);
updateFieldsets();

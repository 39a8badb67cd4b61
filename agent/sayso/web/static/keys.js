// Single-key shortcuts. A key activates the first visible element with that data-key.
// No unmodified key decides a review: it opens a dialog, which Ctrl+Enter or a click submits.

import { showToast } from "./api.js";
import { openDialog } from "./forms.js";

/** Callbacks for keys that activate no element, such as list navigation. They auto-repeat. */
export const keyHandlers = {};

const shortcutsCheckbox = document.getElementById("keys-on");
if (shortcutsCheckbox) {
  shortcutsCheckbox.checked = localStorage.keys !== "off";
  shortcutsCheckbox.addEventListener("change", () => (localStorage.keys = shortcutsCheckbox.checked ? "on" : "off"));
}

const isTextField = (element) => element.matches("input:not([type=checkbox]), textarea, select");
const isCharacter = (key) => [...key].length === 1 && key !== " ";
const isActivation = (key) => key === "Enter" || key === " ";

/** Inside [data-key-scope] a key works only while that element contains the focus. */
function acceptsKey(element) {
  const focused = element.closest("[data-key-scope]")?.contains(document.activeElement) ?? true;
  return focused && element.checkVisibility() && !element.closest("[inert]");
}

// A character that is not an available shortcut means that the user is typing text. Shortcuts then
// stay paused, also after a page refresh, so the rest of that text opens no dialog.
function pauseShortcuts() {
  sessionStorage.shortcutsPaused = "true";
  showToast("Shortcuts are paused, because that key does nothing here. Press Esc to resume them.");
}

function resumeShortcuts() {
  if (!sessionStorage.shortcutsPaused) return;
  delete sessionStorage.shortcutsPaused;
  document.getElementById("toasts").replaceChildren();
}

function handleDialogKey(event, dialog) {
  const { key, target } = event;
  if (!dialog.querySelector("[data-post]")) return;
  if (isCharacter(key) && !event.repeat && !dialog.querySelector("input, textarea, select")) {
    dialog.close();
    if (shortcutsCheckbox?.checked) pauseShortcuts();
    return;
  }
  if ("clicked" in dialog.dataset) return;
  const submits = target.matches("button")
    ? isActivation(key) && target.type === "submit"
    : key === "Enter" && !target.matches("textarea");
  if (!submits) return;
  event.preventDefault();
  const text = "Press Ctrl+Enter to confirm, or Esc to cancel.";
  Object.assign(dialog.querySelector("[data-error]"), { textContent: text, hidden: false });
}

/** Activate `element` from the keyboard. One with data-confirm opens that dialog instead. */
function activateElement(element) {
  if (isTextField(element)) element.focus();
  else if (element.dataset.confirm) openDialog(element.dataset.confirm);
  else element.click();
}

function handlePageKey(event) {
  const { key, target } = event;
  if (sessionStorage.shortcutsPaused && shortcutsCheckbox?.checked) {
    if (!isCharacter(key) && !isActivation(key)) return;
    event.preventDefault();
    return pauseShortcuts();
  }
  if (isActivation(key) && target.dataset.confirm) {
    event.preventDefault();
    return activateElement(target);
  }
  if (!shortcutsCheckbox?.checked || !isCharacter(key)) return;
  const element = [...document.querySelectorAll("[data-key]")].find((e) => e.dataset.key === key && acceptsKey(e));
  event.preventDefault();
  if (element) event.repeat || activateElement(element);
  else if (Object.hasOwn(keyHandlers, key)) keyHandlers[key]();
  else pauseShortcuts();
}

document.addEventListener("keydown", (event) => {
  const { key = "", target } = event;
  const dialog = document.querySelector("dialog[open]");
  const modified = event.ctrlKey || event.metaKey;
  if (key === "Escape") resumeShortcuts();
  if (key === "Enter" && modified) {
    const form = dialog?.querySelector("form") ?? target.form;
    if (!form) return;
    event.preventDefault();
    if (!event.repeat && (dialog || (isTextField(target) && !target.closest("dialog")))) form.requestSubmit();
  } else if ((modified || event.altKey) && !isActivation(key)) {
    // The browser's own shortcut.
  } else if (dialog) {
    handleDialogKey(event, dialog);
  } else if (isTextField(target) && !target.closest("dialog")) {
    // A control in a dialog that has just closed may still hold the focus.
    if (key === "Escape") target.blur();
  } else {
    handlePageKey(event);
  }
});
document.addEventListener("pointerdown", resumeShortcuts);

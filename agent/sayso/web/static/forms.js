// A form with data-post sends its data-body and its fields to the API as JSON.
// No form may submit before this script has loaded, so scripts block rendering. For browsers that
// ignore that attribute, the form has method="dialog", which sends no request.

import { RequestError, sendRequest, showToast } from "./api.js";
import { refreshPage } from "./live.js";

/** Callbacks by data-on-success name. A form without one refreshes the page. */
export const successHandlers = {};

// JSON is built as text, because JavaScript would round a 64-bit integer.
const serializeObject = (pairs) => `{${pairs.map(([name, json]) => `${JSON.stringify(name)}:${json}`)}}`;

function serializeControl(control, name) {
  const { value, dataset } = control;
  if (control.type === "checkbox") return String(control.checked);
  if (control.type === "radio" && !control.checked) return undefined;
  if (control.type === "number") return String(control.valueAsNumber);
  const kind = control.form.querySelector("[data-as-json]:checked") ? "json" : (dataset.control ?? "line");
  if (kind === "line" || kind === "text") return value ? JSON.stringify(value) : dataset.empty;
  if (!value.trim()) return dataset.empty;
  if (kind === "list") return JSON.stringify(value.split("\n").filter(Boolean));
  try {
    JSON.parse(value);
  } catch {
    control.focus();
    throw new RequestError(`${name} must be ${kind === "number" ? "a number, like 1250.5" : "valid JSON"}.`);
  }
  return value;
}

/** Return the request body. Fields inside a data-group element are nested under that name. */
function serializeForm(form) {
  const staticFields = Object.entries(JSON.parse(form.dataset.body ?? "{}"));
  const pairs = staticFields.map(([name, value]) => [name, JSON.stringify(value)]);
  const groups = new Map([...form.querySelectorAll("[data-group]:enabled")].map((group) => [group, []]));
  for (const control of form.querySelectorAll(":is([name], [data-arg]):enabled")) {
    const name = control.name || JSON.parse(control.dataset.arg);
    const json = serializeControl(control, name);
    if (json) (groups.get(control.closest("[data-group]")) ?? pairs).push([name, json]);
  }
  for (const [group, groupPairs] of groups) pairs.push([group.dataset.group, serializeObject(groupPairs)]);
  return serializeObject(pairs);
}

function showFormError(form, error) {
  const errorElement = form.querySelector("[data-error]");
  const text = error.message[0].toUpperCase() + error.message.slice(1);
  if (errorElement && error.status !== 409) return Object.assign(errorElement, { textContent: text, hidden: false });
  form.closest("dialog")?.close();
  showToast(text, "error");
  return refreshPage();
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.post) return;
  event.preventDefault();
  // A control in a dialog that has just closed may still hold the focus, and so receive an Enter.
  if (form.ariaBusy || form.closest("dialog:not([open])")) return;
  form.ariaBusy = "true";
  try {
    const result = await sendRequest("POST", form.dataset.post, serializeForm(form));
    form.querySelector("[data-error]")?.toggleAttribute("hidden", true);
    form.closest("dialog")?.close();
    if (result.says) showToast(result.says, Object.keys(result.refused ?? {}).length ? "error" : "");
    await (successHandlers[form.dataset.onSuccess] ?? (() => refreshPage()))(result, form);
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    await showFormError(form, error);
  } finally {
    form.ariaBusy = null;
  }
});

/** Open a dialog with its fields as served. Enter submits it only if a click opened it. */
export function openDialog(id, { clicked = false } = {}) {
  const dialog = document.getElementById(id);
  if (dialog.querySelector("[data-post]")) dialog.querySelector("form").reset();
  dialog.querySelector("[data-error]")?.toggleAttribute("hidden", true);
  dialog.toggleAttribute("data-clicked", clicked);
  dialog.showModal();
}

document.addEventListener("click", ({ target, detail }) => {
  const button = target.closest("[data-open]");
  // `detail` counts pointer clicks, so it is 0 when a key activated the button.
  if (button) openDialog(button.dataset.open, { clicked: detail > 0 });
  target.closest("[data-close]")?.closest("dialog").close();
});

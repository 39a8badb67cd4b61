// Refetches the page and replaces the [data-live] regions that changed.

import { redirectToSignIn } from "./api.js";

const POLL_INTERVAL_MS = 2000;
// A new Approve button is disabled for this time, so that it ignores a click meant for the previous call.
const CLICK_DELAY_MS = 400;

const servedHtml = new Map([...findRegions(document)].map((region) => [region.id, region.outerHTML]));
let latestRequestId = 0;
let activeRequestCount = 0;

export const refreshOptions = { getUrl: () => location.href };

function findRegions(page) {
  return page.querySelectorAll("[data-live]");
}

/** Update the regions from `url`. Returns false if the request failed or a later one superseded it. */
export async function refreshPage(url = refreshOptions.getUrl()) {
  const requestId = ++latestRequestId;
  activeRequestCount++;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(30000) });
    if (new URL(response.url).pathname === "/signin") return redirectToSignIn();
    if (response.status === 404) return location.assign(url);
    if (!response.ok) throw new Error(response.statusText);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (page.body.dataset.person !== document.body.dataset.person) return redirectToSignIn();
    if (requestId !== latestRequestId) return false;
    document.title = page.title;
    for (const region of findRegions(page)) replaceRegion(document.getElementById(region.id), region);
    document.getElementById("offline").hidden = true;
    document.dispatchEvent(new Event("regionsupdated"));
    return true;
  } catch {
    document.getElementById("offline").hidden = false;
    return false;
  } finally {
    activeRequestCount--;
  }
}

function replaceRegion(current, updated) {
  if (!current || servedHtml.get(current.id) === updated.outerHTML || current.querySelector("dialog[open]")) return;
  servedHtml.set(current.id, updated.outerHTML);
  const isSameSubject = current.dataset.subject === updated.dataset.subject;
  const focused = current.contains(document.activeElement) ? document.activeElement : null;
  const enabledUrls = new Set([...current.querySelectorAll("[data-click-delay]:enabled")].map(getPostUrl));
  for (const previous of isSameSubject ? current.querySelectorAll("details[id], input[id]") : []) {
    const replacement = updated.querySelector(`#${CSS.escape(previous.id)}`);
    if (replacement) Object.assign(replacement, { open: previous.open, checked: previous.checked });
  }
  for (const name of current.getAttributeNames()) if (name.startsWith("data-")) current.removeAttribute(name);
  Object.assign(current.dataset, updated.dataset);
  current.replaceChildren(...updated.childNodes);
  if (!isSameSubject) current.scrollTop = 0;
  if (focused) (document.getElementById(focused.id) ?? current).focus({ preventScroll: true });
  const delayedButtons = [...current.querySelectorAll("[data-click-delay]")];
  if (delayedButtons.length !== enabledUrls.size || !delayedButtons.every((button) => enabledUrls.has(getPostUrl(button)))) {
    for (const button of delayedButtons) button.disabled = true;
    setTimeout(() => delayedButtons.forEach((button) => (button.disabled = false)), CLICK_DELAY_MS);
  }
}

function getPostUrl(button) {
  return button.form.dataset.post;
}

export function startPolling(intervalMs = POLL_INTERVAL_MS) {
  // A hidden tab polls less often, only to update the review count in its title.
  let ticks = 0;
  setInterval(() => !activeRequestCount && (!document.hidden || ++ticks % 10 === 0) && refreshPage(), intervalMs);
  document.addEventListener("visibilitychange", () => !document.hidden && !activeRequestCount && refreshPage());
}

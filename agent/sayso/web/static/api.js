// Requests to the API. The CSRF secret is in localStorage, which pages on other ports cannot read.

export class RequestError extends Error {
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

export function redirectToSignIn() {
  location.assign(`/signin?${new URLSearchParams({ next: location.pathname + location.search })}`);
}

export async function sendRequest(method, url, body) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": localStorage.csrf ?? "" };
  // Tabs share the session, so the server must check that its user is still the one that this tab shows.
  if (document.body.dataset.person) headers["X-Sayso-Person"] = document.body.dataset.person;
  let response;
  try {
    response = await fetch(url, { method, headers, body });
  } catch {
    throw new RequestError("The server did not respond. Reload the page before you retry.");
  }
  const result = await response.json().catch(() => ({}));
  if (response.ok) return result;
  const isSignedOut = response.status === 401 || (response.status === 403 && !localStorage.csrf);
  if (isSignedOut && location.pathname !== "/signin") redirectToSignIn();
  throw new RequestError(result.error ?? `The server returned status ${response.status}.`, response.status);
}

export function showToast(text, className = "") {
  const toast = Object.assign(document.createElement("p"), { textContent: text, className });
  document.getElementById("toasts").replaceChildren(toast);
  setTimeout(() => toast.remove(), className ? 12000 : 4000);
}

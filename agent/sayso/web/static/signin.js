// A sign-in link has its token in the URL fragment, which browsers do not send to the server.

import { successHandlers } from "./forms.js";

const form = document.getElementById("sign-in");

successHandlers.finishSignIn = ({ csrf }) => {
  localStorage.csrf = csrf;
  const next = new URLSearchParams(location.search).get("next") ?? "";
  location.replace(location.origin + (next.startsWith("/") ? next : "/"));
};

// The box also takes a whole sign-in link. This listener runs before the one that sends the form.
form.addEventListener("submit", () => {
  form.elements.token.value = form.elements.token.value.split("#token=").pop().trim();
});

function readTokenFromUrl() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  form.elements.token.value = token;
  // Another user's link must not replace the current session without confirmation.
  if (!("signedIn" in form.dataset)) form.requestSubmit();
}

readTokenFromUrl();
addEventListener("hashchange", readTokenFromUrl);

// Loaded by every page. live.js is first, so that it records each region's HTML before other scripts change it.

import "./live.js";
import "./forms.js";
import "./keys.js";
import "./times.js";
import { sendRequest, showToast } from "./api.js";

document.getElementById("sign-out")?.addEventListener("click", async () => {
  try {
    await sendRequest("DELETE", "/api/session");
    delete localStorage.csrf;
    location.assign("/signin");
  } catch (error) {
    showToast(error.message, "error");
  }
});

// Show a progress bar while navigating to a slow page, such as a replay.
addEventListener("beforeunload", () => {
  document.body.classList.add("loading");
  setTimeout(() => document.body.classList.remove("loading"), 10000);
});
addEventListener("pageshow", () => document.body.classList.remove("loading"));

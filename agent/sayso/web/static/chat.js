// Streams the reply while a thread runs, and handles the composer. live.js loads everything else from the stored steps.

import { sendRequest, showToast } from "./api.js";
import { refreshPage, startPolling } from "./live.js";
import { successHandlers } from "./forms.js";
import "./chat_threads.js";
import "./keys.js";

const IDLE_NOTICE_SECONDS = 5;

const log = document.getElementById("log");
const reply = document.getElementById("reply");
const composer = document.getElementById("composer");
const stopButton = document.getElementById("stop");
const runStatus = document.getElementById("run-status");
const scrollContainer = log.parentElement;
const lastEventData = new Map();
let stream = null;
let isScrolledToEnd = true;
let wasRunning = false;
let lastOutputAt = Date.now();
let sentText = "";

function scrollToEnd() {
  if (isScrolledToEnd) scrollContainer.scrollTop = scrollContainer.scrollHeight;
}

function isRecorded(messageId) {
  return [...log.querySelectorAll("[data-message]")].some((element) => element.dataset.message === messageId);
}

function openStream() {
  stream = new EventSource(`/api/chat/events?${new URLSearchParams({ thread: log.dataset.subject, html: true })}`);
  stream.addEventListener("reply", ({ data }) => {
    const { message, html } = JSON.parse(data);
    reply.dataset.message = message;
    // The server renders `html` as it does a stored reply.
    if (!isRecorded(message)) reply.replaceChildren(...new DOMParser().parseFromString(html, "text/html").body.childNodes);
    recordOutput("reply", data);
    scrollToEnd();
  });
  stream.addEventListener("step", ({ data }) => (recordOutput("step", data), refreshPage()));
  stream.addEventListener("idle", () => (closeStream(), refreshPage()));
  // The next poll reopens the stream if the thread is still running.
  stream.addEventListener("error", closeStream);
}

function closeStream() {
  stream.close();
  stream = null;
}

/** A reopened stream repeats its last events, which are no new output. */
function recordOutput(type, data) {
  if (lastEventData.get(type) !== data) lastOutputAt = Date.now();
  lastEventData.set(type, data);
}

function updateRunStatus() {
  const seconds = Math.floor((Date.now() - lastOutputAt) / 1000);
  runStatus.textContent = seconds < IDLE_NOTICE_SECONDS ? "Working…" : `Still waiting: no output for ${seconds} s`;
}

function syncChatState() {
  const running = "running" in log.dataset;
  const waiting = "waiting" in log.dataset;
  if (!running || isRecorded(reply.dataset.message)) reply.textContent = "";
  reply.hidden = runStatus.hidden = !running;
  if (running && !wasRunning) lastOutputAt = Date.now();
  if (running && !stream) openStream();
  const statusLine = document.getElementById("announce");
  // A turn can also end while it waits, when it is stopped or redirected.
  if (!running && (wasRunning || statusLine.textContent)) {
    const announcement = waiting ? log.querySelector(".review-card h2") : log.lastElementChild;
    const text = announcement?.textContent ?? "";
    if (wasRunning || text !== statusLine.textContent) statusLine.textContent = text;
  }
  wasRunning = running;
  if (composer) {
    stopButton.hidden = !(running || waiting);
    composer.elements.text.placeholder = running || waiting ? "Redirect the agent" : "Write a message";
  }
  updateRunStatus();
  scrollToEnd();
}

function getDraftKey() {
  return `draft ${document.body.dataset.person} ${JSON.parse(composer.dataset.body).thread}`;
}

function saveDraft() {
  try {
    sessionStorage.setItem(getDraftKey(), composer.elements.text.value);
  } catch {
    // The storage is full. The text is still in the field.
  }
}

successHandlers.showSentMessage = ({ thread }) => {
  const field = composer.elements.text;
  // Remove only what was sent. The user may have typed more during the request.
  if (field.value.startsWith(sentText)) field.setRangeText("", 0, sentText.length);
  sessionStorage.removeItem(getDraftKey());
  history.replaceState(null, "", `/chat?${new URLSearchParams({ thread })}`);
  document.getElementById("thread-search").value = "";
  composer.dataset.body = JSON.stringify({ thread, interrupt: true });
  saveDraft();
  isScrolledToEnd = true;
  return refreshPage();
};

if (composer) composer.elements.text.value ||= sessionStorage.getItem(getDraftKey()) ?? "";
composer?.addEventListener("input", saveDraft);
composer?.addEventListener("submit", () => {
  if (!composer.ariaBusy) sentText = composer.elements.text.value;
});

stopButton?.addEventListener("click", async () => {
  try {
    await sendRequest("POST", "/api/chat/stop", JSON.stringify({ thread: log.dataset.subject }));
    await refreshPage();
  } catch (error) {
    showToast(error.message, "error");
  }
});

composer?.elements.text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  event.stopPropagation();
  composer.requestSubmit();
});

scrollContainer.addEventListener("scroll", () => {
  isScrolledToEnd = scrollContainer.scrollHeight - scrollContainer.scrollTop - scrollContainer.clientHeight < 80;
});
document.addEventListener("regionsupdated", syncChatState);
syncChatState();
startPolling();
setInterval(updateRunStatus, 1000);

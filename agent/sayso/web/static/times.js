// Formats each <time> in the local time zone, or as elapsed or remaining time.

const UNITS = [
  { name: "d", seconds: 86400, minSeconds: 172800 },
  { name: "h", seconds: 3600, minSeconds: 7200 },
  { name: "min", seconds: 60, minSeconds: 90 },
  { name: "s", seconds: 1, minSeconds: 0 },
];

function formatDuration(seconds) {
  const unit = UNITS.find(({ minSeconds }) => seconds >= minSeconds);
  return `${Math.round(seconds / unit.seconds)} ${unit.name}`;
}

const formatters = {
  ago: (_, elapsed) => (elapsed < 10 ? "just now" : `${formatDuration(elapsed)} ago`),
  left: (_, elapsed) => (elapsed >= 0 ? "overdue" : `${formatDuration(-elapsed)} left`),
  timestamp: (date) => date.toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" }),
  date: (date) => date.toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
};

function updateTimes() {
  for (const time of document.querySelectorAll("time[data-style]")) {
    const date = new Date(time.dateTime);
    const text = formatters[time.dataset.style](date, (Date.now() - date) / 1000);
    if (time.textContent !== text) time.textContent = text;
    time.title ||= date.toLocaleString();
  }
}

updateTimes();
setInterval(updateTimes, 1000);
document.addEventListener("regionsupdated", updateTimes);

// A map that lasts as long as the tab, and is separate for each signed-in user.

export function createStoredMap(name) {
  const storageKey = `${name}:${document.body.dataset.person}`;
  const load = () => new Map(JSON.parse(sessionStorage[storageKey] ?? "[]"));
  let entries = load();
  const save = () => (sessionStorage[storageKey] = JSON.stringify([...entries]));
  // A page from the back-forward cache has not seen the changes of later pages.
  addEventListener("pageshow", () => (entries = load()));
  return {
    keys: () => [...entries.keys()],
    get: (key) => entries.get(key),
    set: (key, value) => entries.set(key, value) && save(),
    delete: (key) => entries.delete(key) && save(),
  };
}

// The entry browser. It does not poll, because a search may go through all of L1.

/** @import { Entry } from "./types.js" */
/** @typedef {Record<"show" | "explain" | "purge", (url: string) => unknown>} Actions */

import * as api from "./api.js";
import { badge, byId, chips, code, make, onSubmit, quiet, show } from "./dom.js";
import { counted, duration, size } from "./format.js";

const TYPING_PAUSE_MS = 250;
const TAGS_SHOWN = 3;

/**
 * Returns the function that loads the list.
 * @param {Actions} actions
 */
export function setUpEntries(actions) {
  const input = byId("search-text", HTMLInputElement);
  const table = byId("entries", HTMLTableSectionElement);
  let [latest, timer] = [0, 0];

  /** @param {(entries: Entry[]) => void} place */
  async function load(place) {
    clearTimeout(timer);
    const [turn, text] = [++latest, input.value.trim()];
    const { entries, note } = await api.entries(text).then(
      ({ entries, more }) => ({ entries, note: summary(entries.length, more, text) }),
      (error) => ({ entries: [], note: api.describe(error) }),
    );
    if (turn !== latest) return;
    place(entries);
    show("entries-note", note);
  }

  /**
   * No row moves, so the pointer and the keyboard stay on the entry that they were on.
   * @param {Entry[]} entries
   */
  function updateStates(entries) {
    const byName = new Map(entries.map((entry) => [entry.variant + entry.url, entry]));
    for (const row of table.rows) {
      const entry = byName.get(row.dataset.name ?? "");
      row.querySelector(".state")?.replaceChildren(entry ? state(entry) : badge("plain", "gone"));
    }
  }

  const purge = async (/** @type {string} */ url) => {
    await actions.purge(url);
    await load(updateStates);
  };
  const reload = () =>
    load((entries) => {
      const isTwin = (/** @type {Entry} */ one) =>
        entries.some((other) => other !== one && other.url === one.url);
      table.replaceChildren(...entries.map((it) => row(it, isTwin(it), { ...actions, purge })));
    });

  onSubmit(byId("search", HTMLFormElement), reload);
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = window.setTimeout(reload, TYPING_PAUSE_MS);
  });
  return reload;
}

/**
 * @param {number} found
 * @param {boolean} more
 * @param {string} text
 */
function summary(found, more, text) {
  const entries = found > 0 ? counted(found, "entry", "entries") : "No entries";
  const matching = text ? ` with “${text}”` : "";
  const rest = more ? " There are more: search to narrow them down." : "";
  return `${entries}${matching} in this instance's memory at ${new Date().toLocaleTimeString()}.${rest}`;
}

/**
 * @param {Entry} entry
 * @param {boolean} isTwin another row has the same URL
 * @param {Actions} actions
 */
function row(entry, isTwin, actions) {
  const url = `http://${entry.url}`;
  // Without a dot or a port, a host would be taken for the start of a path.
  const name = code(/^[^/]*[.:]|^localhost\//.test(entry.url) ? entry.url : url);
  name.title = entry.url;
  const rest = entry.tags.length - TAGS_SHOWN;
  const tags = chips([...entry.tags.slice(0, TAGS_SHOWN), ...(rest > 0 ? [`${rest} more`] : [])]);
  const purge = button("Purge", entry.url, () => actions.purge(url));
  purge.title = `Purges every variant${url.includes("?") ? "" : ", with every query"}`;
  const element = make(
    "tr",
    "",
    make("td", "url", name, isTwin || entry.per_user ? quiet(variant(entry)) : ""),
    make("td", "", String(entry.status)),
    make("td", "number", duration(entry.age)),
    make("td", "number state", state(entry)),
    make("td", "number", size(entry.bytes)),
    make("td", "", tags),
    make(
      "td",
      "number",
      button("Show", entry.url, () => actions.show(url)),
      button("Explain", entry.url, () => actions.explain(url)),
      purge,
    ),
  );
  element.dataset.name = entry.variant + entry.url;
  return element;
}

/** @param {Entry} entry */
function variant({ variant, per_user, vary }) {
  const by = vary.length > 0 ? `, by ${vary.join(", ")}` : "";
  return `${per_user ? "one user's copy" : "variant"} ${variant}${by}`;
}

/** @param {Entry} entry */
function state({ state, ttl }) {
  return state === "fresh" ? duration(ttl) : badge("plain", state);
}

/**
 * @param {string} verb
 * @param {string} subject
 * @param {() => unknown} action
 */
function button(verb, subject, action) {
  const element = make("button", "", verb);
  element.ariaLabel = `${verb} ${subject}`;
  // The second half of a double click may land on another row.
  element.addEventListener("click", ({ detail }) => detail <= 1 && action());
  return element;
}

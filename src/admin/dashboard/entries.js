// The entry browser. It does not poll, because a search may go through all of L1.

/** @import { Entry } from "./types.js" */
/** @typedef {Record<"explain" | "purge", (url: string) => unknown>} Actions */

import * as api from "./api.js";
import { badge, byId, chips, code, make, onSubmit, show } from "./dom.js";
import { counted, duration, size } from "./format.js";

const TYPING_PAUSE_MS = 250;

/**
 * Returns the function that loads the list.
 * @param {Actions} actions
 */
export function setUpEntries(actions) {
  const input = byId("search-text", HTMLInputElement);
  const table = byId("entries", HTMLElement);
  let [latest, timer] = [0, 0];

  async function load() {
    clearTimeout(timer);
    const [turn, text] = [++latest, input.value.trim()];
    const { rows, note } = await api.entries(text).then(
      ({ entries, more }) => ({
        rows: entries.map((entry) => row(entry, actions)),
        note: summary(entries.length, more, text),
      }),
      (error) => ({ rows: [], note: api.describe(error) }),
    );
    if (turn !== latest) return;
    table.replaceChildren(...rows);
    show("entries-note", note);
  }

  onSubmit(byId("search", HTMLFormElement), load);
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = window.setTimeout(load, TYPING_PAUSE_MS);
  });
  return load;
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
 * @param {Actions} actions
 */
function row(entry, actions) {
  // The API wants a scheme before a host, and any will do.
  const url = `http://${entry.url}`;
  return make(
    "tr",
    "",
    make("td", "", code(entry.url)),
    make("td", "", String(entry.status)),
    make("td", "number", duration(entry.age)),
    make(
      "td",
      "number",
      entry.state === "fresh" ? duration(entry.ttl) : badge("plain", entry.state),
    ),
    make("td", "number", size(entry.bytes)),
    make("td", "", chips(entry.tags)),
    make(
      "td",
      "number",
      button("Explain", entry.url, () => actions.explain(url)),
      button("Purge", entry.url, () => actions.purge(url)),
    ),
  );
}

/**
 * @param {string} verb
 * @param {string} subject
 * @param {() => unknown} action
 */
function button(verb, subject, action) {
  const element = make("button", "", verb);
  element.ariaLabel = `${verb} ${subject}`;
  element.addEventListener("click", action);
  return element;
}

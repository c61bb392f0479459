// The admin token: asked for when it is refused, and kept for the life of the tab.

import { ask, byId } from "./dom.js";

const KEY = "herdgate-token";

let token = withStorage((storage) => storage.getItem(KEY)) ?? "";
/** @type {Promise<void> | undefined} */
let asking;

/** The value for `Authorization`, or "" while there is no token. */
export function credentials() {
  // fetch() takes a header's value as one character a byte.
  return token && `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
}

/**
 * Resolves when there is another token to try. Calls that were refused together share one prompt.
 * @param {string} refused
 */
export async function replaceCredentials(refused) {
  if (refused !== credentials()) return;
  asking ??= prompt().finally(() => (asking = undefined));
  await asking;
}

async function prompt() {
  const input = byId("token", HTMLInputElement);
  byId("token-refused", HTMLElement).hidden = !token;
  await ask(byId("token-dialog", HTMLDialogElement));
  token = input.value.trim();
  input.value = "";
  withStorage((storage) => storage.setItem(KEY, token));
}

/**
 * @template T
 * @param {(storage: Storage) => T} use
 */
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    // The browser forbids storage, so the token lasts until the page is reloaded.
    return undefined;
  }
}

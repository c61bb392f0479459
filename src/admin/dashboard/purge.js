// The purge form, and what the fleet answered.

/** @import { Order } from "./types.js" */

import * as api from "./api.js";
import { ask, byId, code, make, notice, onSubmit, quiet, show } from "./dom.js";
import { counted } from "./format.js";

const KINDS = {
  urls: {
    example: "/albums/7",
    hint: "With no query it covers every query, and with no host every host.",
  },
  prefixes: { example: "/albums/", hint: "Everything below a path. It ends at a whole segment." },
  tags: {
    example: "album:7",
    hint: "Every entry with this tag, from its route or from the origin.",
  },
  all: { example: "", hint: "Every entry on every instance. You are asked to confirm." },
};

/**
 * Returns the function that purges one URL.
 * @param {() => unknown} onPurged
 */
export function setUpPurge(onPurged) {
  const form = byId("purge", HTMLFormElement);
  const select = byId("purge-kind", HTMLSelectElement);
  const value = byId("purge-value", HTMLInputElement);
  const soft = byId("purge-soft", HTMLInputElement);
  const kind = () => /** @type {keyof typeof KINDS} */ (select.value);
  let latest = 0;

  function adapt() {
    value.disabled = kind() === "all";
    if (value.disabled) value.value = "";
    value.placeholder = KINDS[kind()].example;
    show("purge-hint", KINDS[kind()].hint);
  }

  adapt();
  select.addEventListener("change", adapt);
  onSubmit(form, async () => {
    const all = kind() === "all";
    if (all && (await ask(byId("confirm-dialog", HTMLDialogElement))) !== "yes") return;
    const [turn, subject] = [++latest, value.value.trim()];
    const order = { ...(all ? { all } : { [kind()]: [subject] }), soft: soft.checked };
    show("purge-result", quiet("Purging…"));
    const result = await send(order, all ? "everything" : code(subject));
    if (turn === latest) show("purge-result", result);
    onPurged();
  });

  return (/** @type {string} */ url) => {
    form.reset();
    adapt();
    value.value = url;
    value.focus();
    form.requestSubmit();
  };
}

/**
 * @param {Order} order
 * @param {Node | string} subject
 */
async function send(order, subject) {
  try {
    const { instances, confirmed, complete } = await api.purge(order);
    const tally = `${confirmed} of ${counted(instances, "instance")}`;
    const deed = make("p", "", order.soft ? "Expired " : "Purged ", subject, ".");
    if (complete) return notice("good", `Confirmed by ${tally}.`, deed);
    const caution = `${tally} answered. Others may serve the old reply until they catch up.`;
    return notice("warn", "Not confirmed.", caution, deed);
  } catch (error) {
    return notice("bad", "Failed.", api.describe(error));
  }
}

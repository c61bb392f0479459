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

  /**
   * @param {keyof typeof KINDS} kind
   * @param {string} subject
   */
  async function purge(kind, subject) {
    const isTotal = kind === "all" || coversEverything(kind, subject);
    if (isTotal && (await ask(byId("confirm-dialog", HTMLDialogElement))) !== "yes") return;
    const turn = ++latest;
    const order = {
      ...(kind === "all" ? { all: true } : { [kind]: [subject] }),
      soft: soft.checked,
    };
    const reach = kind === "urls" && !subject.includes("?") ? ", with every query" : "";
    show("purge-result", quiet("Purging…"));
    const result = await send(order, kind === "all" ? ["everything"] : [code(subject), reach]);
    if (turn === latest) show("purge-result", result);
  }

  adapt();
  select.addEventListener("change", adapt);
  onSubmit(form, () => purge(kind(), value.value.trim()).then(onPurged));
  // A sign in the path of a stored URL is no wildcard.
  const escaped = (/** @type {string} */ path) =>
    path.replaceAll("*", "%2A").replaceAll("/:", "/%3A").replaceAll("/$", "/%24");
  return (/** @type {string} */ url) => purge("urls", url.replace(/^[^?]*/, escaped));
}

/**
 * @param {keyof typeof KINDS} kind
 * @param {string} subject one item, or a list of them
 */
function coversEverything(kind, subject) {
  const total = kind === "prefixes" ? /^\/\**$/ : /^\/\*+$/;
  const pathOf = (/** @type {string} */ word) =>
    URL.parse(word.replace(/^(https?:\/\/)?[^/]*/i, ""), "http://host")?.pathname ?? "";
  const words = subject.split(/\s#/)[0]?.split(/[\s,;]+/) ?? [];
  return kind !== "tags" && words.some((word) => word.includes("/") && total.test(pathOf(word)));
}

/**
 * @param {Order} order
 * @param {(Node | string)[]} subject
 */
async function send(order, subject) {
  try {
    const { instances, confirmed, complete } = await api.purge(order);
    const tally = `${confirmed} of ${counted(instances, "instance")}`;
    const deed = make("p", "", order.soft ? "Expired " : "Purged ", ...subject, ".");
    if (complete) return notice("good", `Confirmed by ${tally}.`, deed);
    const caution = `${tally} answered. Others may serve the old reply until they catch up.`;
    return notice("warn", "Not confirmed.", caution, deed);
  } catch (error) {
    return notice("bad", "Failed.", api.describe(error));
  }
}

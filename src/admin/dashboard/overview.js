// The page's header, and the figures below it.

/** @import { Counts } from "./traffic.js" */
/** @import { Status } from "./types.js" */

import { badge, make, show } from "./dom.js";
import { count, counted, duration, percent, size } from "./format.js";

const TONES = /** @type {const} */ ({
  ready: "good",
  starting: "plain",
  degraded: "warn",
  stopping: "warn",
});

const REDIS = { none: "no Redis: it runs alone", up: "Redis is up", down: "Redis is unreachable" };

/**
 * @param {Status} status
 * @param {Counts | undefined} rates
 */
export function showOverview({ status, version, instance, uptime, memory, members, redis }, rates) {
  show("state", badge(TONES[status], status));
  show("about", `${instance} · version ${version} · up ${duration(uptime)}`);
  // A composed reply is neither a hit nor a miss.
  const hitRate = rates && percent(rates.saved, rates.requests - rates.composed);
  show(
    "overview",
    figure("Requests", rates && count(rates.requests), "a second, on this instance"),
    figure("Origin calls", rates && count(rates.origin), "a second"),
    figure("Hit rate", hitRate, "shared fetches included"),
    figure(
      "Memory",
      size(memory.bytes),
      `of ${size(memory.max_bytes)}, ${counted(memory.entries, "key")}`,
    ),
    figure("Instances", redis === "down" ? undefined : count(members.length), REDIS[redis]),
  );
}

/**
 * @param {string} name
 * @param {string | undefined} value
 * @param {string} note
 */
function figure(name, value, note) {
  return make(
    "div",
    "",
    make("dt", "", name),
    make("dd", "figure", value ?? "–"),
    make("dd", "quiet", note),
  );
}

// The page's header, and the figures below it.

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

/** @param {Status} status */
export function showOverview({
  status,
  version,
  instance,
  uptime,
  memory,
  members,
  redis,
  traffic,
}) {
  show("state", badge(TONES[status], status));
  show("about", `${instance} · version ${version} · up ${duration(uptime)}`);
  const { requests, hits, errors, stale, wrong } = traffic.last_minute;
  const whose = redis === "up" ? "in the fleet" : "on this instance";
  show(
    "overview",
    figure("Requests", count(traffic.requests_per_second), `a second, ${whose}`),
    figure("Origin calls", count(traffic.origin_requests_per_second), "a second"),
    figure("Hit rate", percent(hits, requests), "in the last minute"),
    figure("Errors", count(errors), "5xx in the last minute"),
    figure("Stale", count(stale), "in the last minute"),
    figure("Wrong", count(wrong), "in the last minute"),
    figure(
      "Memory here",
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

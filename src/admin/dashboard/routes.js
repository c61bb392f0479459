// The table of routes, in the configuration's order so that rows stay where they are.

/** @import { Route, Status } from "./types.js" */

import { chips, code, make, quiet, show } from "./dom.js";
import { count, percent } from "./format.js";

/** What the API lists beside the configured routes. */
const UNROUTED = new Map([
  ["unmatched", "no route, default upstream"],
  ["none", "no route"],
]);
const REASONS_SHOWN = 3;

/** @param {Status} status */
export function showRoutes({ routes }) {
  const listed = routes.filter(
    (route) => !UNROUTED.has(route.route) || countsOf(route).requests > 0,
  );
  show("routes", ...listed.map(row));
}

/** @param {Route} route */
function countsOf({ outcomes, origin_requests }) {
  return {
    requests: Object.values(outcomes).reduce((sum, value) => sum + value, 0),
    saved: outcomes.l1 + outcomes.l2 + outcomes.stale + outcomes.collapsed,
    composed: outcomes.composed,
    origin: origin_requests,
  };
}

/** @param {Route} route */
function row(route) {
  const { requests, saved, composed, origin } = countsOf(route);
  const unrouted = UNROUTED.get(route.route);
  const reasons = Object.entries(route.reasons)
    .sort(([, a], [, b]) => b - a)
    .slice(0, REASONS_SHOWN);
  return make(
    "tr",
    "",
    make("td", "", unrouted ? quiet(unrouted) : code(route.route)),
    make("td", "", composed > 0 ? quiet("composed") : hitRate(saved, requests)),
    make("td", "number", count(requests)),
    make("td", "number", count(origin)),
    make("td", "number", wrongHits(route)),
    make("td", "", chips(reasons.map(([reason, times]) => `${reason} × ${count(times)}`))),
  );
}

/**
 * @param {number} saved
 * @param {number} requests
 */
function hitRate(saved, requests) {
  const bar = make("progress", "");
  bar.value = requests && saved / requests;
  bar.ariaHidden = "true";
  return make("span", "rate", bar, percent(saved, requests));
}

/** @param {Route} route */
function wrongHits({ verified: { same, wrong } }) {
  if (same === undefined || wrong === undefined) return quiet("not verified");
  return make(wrong > 0 ? "strong" : "span", "", `${count(wrong)} of ${count(same + wrong)}`);
}

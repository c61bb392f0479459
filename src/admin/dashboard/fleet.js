// The health of members, upstreams and filters.

/** @import { Member, Status } from "./types.js" */

import { badge, byId, make, notice, quiet, show } from "./dom.js";
import { duration, size } from "./format.js";

/** @param {Status} status */
export function showFleet({ members, upstreams, filters, redis, warnings }) {
  show("warnings", ...warnings.map((warning) => notice("warn", "Warning:", warning)));
  const sorted = [...members].sort((a, b) => a.id.localeCompare(b.id));
  show(
    "members",
    ...sorted.map((member) => item(member.id, memberNote(member), memberHealth(member, redis))),
  );
  show(
    "upstreams",
    ...upstreams.map((member) => item(member.upstream, member.url, upstreamHealth(member))),
  );
  show(
    "filters",
    ...filters.map(({ filter, bytes, active }) =>
      item(
        filter,
        size(bytes),
        active ? badge("good", "active") : badge("warn", "admits everything"),
      ),
    ),
  );
  byId("filters-part", HTMLElement).hidden = filters.length === 0;
}

/** @param {Member} member */
function memberNote({ this: isThis, version, config }) {
  return [isThis && "this one", version, config && `config ${config}`].filter(Boolean).join(", ");
}

/**
 * @param {Member} member
 * @param {Status["redis"]} redis
 */
function memberHealth(member, redis) {
  if (redis === "none") return badge("plain", "alone");
  if (redis === "down") return badge("warn", "cut off");
  if (member.in_step) return badge("good", "in step");
  const silence = Math.floor(member.silent_ms / 1000);
  return badge("warn", silence > 0 ? `out of step, silent ${duration(silence)}` : "out of step");
}

/** @param {Status["upstreams"][number]} member */
function upstreamHealth({ breaker_open, healthy }) {
  if (breaker_open) return badge("bad", "breaker open");
  return healthy ? badge("good", "up") : badge("bad", "health check fails");
}

/**
 * @param {string} name
 * @param {string} note
 * @param {Node} health
 */
function item(name, note, health) {
  return make("li", "", make("span", "", name, " ", quiet(note)), health);
}

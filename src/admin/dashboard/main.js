// Wires the panels together, and polls the instance while the tab is in view.

import * as api from "./api.js";
import { showChart } from "./chart.js";
import { badge, notice, show } from "./dom.js";
import { setUpEntries } from "./entries.js";
import { setUpExplain } from "./explain.js";
import { showFleet } from "./fleet.js";
import { showFlights } from "./flights.js";
import { showOverview } from "./overview.js";
import { setUpPurge } from "./purge.js";
import { showRoutes } from "./routes.js";
import { Traffic } from "./traffic.js";

const POLL_MS = 1000;

const traffic = new Traffic();
const loadEntries = setUpEntries({
  explain: setUpExplain(entriesChanged),
  purge: setUpPurge(entriesChanged),
});
let connected = false;

function entriesChanged() {
  loadEntries();
}

async function refresh() {
  try {
    const status = await api.status();
    const now = performance.now();
    showOverview(status, traffic.record(status, now));
    showChart(traffic.samples, now);
    showRoutes(status);
    showFleet(status);
    showFlights(status);
    show("trouble");
    if (!connected) loadEntries();
    connected = true;
  } catch (error) {
    connected = false;
    show("state", badge("bad", "no contact"));
    show(
      "trouble",
      notice("bad", api.describe(error), "The figures are out of date. Trying again…"),
    );
  }
  document.body.classList.toggle("outdated", !connected);
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

poll();

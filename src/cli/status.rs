//! `herdgate status`.

use std::process::ExitCode;
use std::time::Duration;

use serde_json::Value;

use super::remote::Remote;
use super::report::{Report, items, size, text};
use super::{Failure, print};

pub async fn run(remote: Remote) -> Result<ExitCode, Failure> {
    let status = remote.get("/status").await?;
    if remote.json {
        return Ok(print(status));
    }
    let (mut report, memory) = (Report::default(), &status["memory"]);
    let uptime =
        humantime::format_duration(Duration::from_secs(status["uptime"].as_u64().unwrap_or(0)));
    report.line(
        "status",
        format!("{}, version {}, up {uptime}", text(&status["status"]), text(&status["version"])),
    );
    report.line("redis", text(&status["redis"]));
    for warning in items(&status["warnings"]) {
        report.line("warning", text(warning));
    }
    report.line(
        "memory",
        format!(
            "{} keys, {} of {}",
            memory["entries"],
            size(&memory["bytes"]),
            size(&memory["max_bytes"])
        ),
    );
    report.line(
        "fetches",
        format!(
            "{} under way, {} requests waiting",
            status["flights"]["count"], status["flights"]["waiting"]
        ),
    );
    report.line("fleet", figures(&status["traffic"]));
    for member in items(&status["members"]) {
        let health = if member["in_step"] == true { "in step" } else { "out of step" };
        let this = if member["this"] == true { " (this one)" } else { "" };
        let details: String = ["address", "version", "config"]
            .iter()
            .filter(|name| member[name].is_string())
            .map(|name| format!(", {name} {}", text(&member[name])))
            .collect();
        report.line("member", format!("{}: {health}{this}{details}", text(&member["id"])));
        report.line("", figures(&member["traffic"]));
        for warning in items(&member["warnings"]).iter().filter(|_| this.is_empty()) {
            report.line("", format!("warning: {}", text(warning)));
        }
    }
    for member in items(&status["lost_members"]) {
        let seconds = member["silent_ms"].as_u64().unwrap_or(0) / 1000;
        let address = Some(text(&member["address"])).filter(|address| !address.is_empty());
        let address = address.map(|address| format!(", address {address}")).unwrap_or_default();
        report.line("member", format!("{}: lost {seconds} s ago{address}", text(&member["id"])));
    }
    for member in items(&status["upstreams"]) {
        let health = match (member["breaker_open"] == true, member["healthy"] == true) {
            (true, _) => "breaker open",
            (false, true) if member["failing"] == true => "failing",
            (false, true) => "up",
            (false, false) => "health check fails",
        };
        report.line(
            "upstream",
            format!("{} at {}: {health}", text(&member["upstream"]), text(&member["url"])),
        );
    }
    for filter in items(&status["filters"]) {
        report.line(
            "filter",
            format!(
                "{}: {}",
                text(&filter["filter"]),
                if filter["active"] == true { "active" } else { "admits everything" }
            ),
        );
    }
    for route in items(&status["routes"]) {
        report.line("route", traffic(route).unwrap_or_default());
    }
    Ok(print(report))
}

/// Empty for a version that reports none.
fn figures(traffic: &Value) -> String {
    let Some(rate) = traffic["requests_per_second"].as_f64() else { return String::new() };
    let [requests, hits, errors, stale, wrong] = ["requests", "hits", "errors", "stale", "wrong"]
        .map(|name| traffic["last_minute"][name].as_u64().unwrap_or(0));
    let share = hits.saturating_mul(100).checked_div(requests).unwrap_or(0);
    format!(
        "{rate:.1} requests a second; in the last minute {requests} requests, {share}% hits, \
         {errors} errors, {stale} stale, {wrong} wrong"
    )
}

/// `None` for a route that has had no request.
fn traffic(route: &Value) -> Option<String> {
    let requests: u64 = route["outcomes"].as_object()?.values().filter_map(Value::as_u64).sum();
    let saved: u64 = ["l1", "l2", "stale", "collapsed"]
        .iter()
        .filter_map(|name| route["outcomes"][name].as_u64())
        .sum();
    let share = match route["outcomes"]["composed"].as_u64() {
        Some(1..) => "composed".into(),
        _ => format!("{}% from the cache", (saved * 100).checked_div(requests)?),
    };
    let commonest = route["reasons"].as_object()?.iter().max_by_key(|(_, count)| count.as_u64());
    let reason = commonest
        .map(|(reason, count)| format!(", {count} not cached for {reason}"))
        .unwrap_or_default();
    let wrong = route["verified"]["wrong"].as_u64().filter(|wrong| *wrong > 0);
    let wrong =
        wrong.map(|wrong| format!(", {wrong} verified hits were wrong")).unwrap_or_default();
    Some(format!("{}: {requests} requests, {share}{reason}{wrong}", text(&route["route"])))
}

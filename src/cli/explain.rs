//! `herdgate explain`.

use std::process::ExitCode;

use clap::Args;
use serde_json::Value;

use super::remote::Remote;
use super::report::{Report, items, size, text};
use super::{Failure, print};
use crate::admin::ExplainRequest;

#[derive(Args)]
pub struct Arguments {
    /// A path or a URL. A path means the route's host, or else the proxy's own address
    url: String,
    /// A request header, as `Name: value`
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// [default: GET, or POST with --data]
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// The request's body
    #[arg(short, long, value_name = "BODY")]
    data: Option<String>,
    /// Make the read first, so that the origin's reply is known. A write is never made
    #[arg(long)]
    fetch: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(
    Arguments { url, headers, method, data, fetch, remote }: Arguments,
) -> Result<ExitCode, Failure> {
    let method = method.or(data.as_ref().map(|_| "POST".into()));
    let question = ExplainRequest { url, method, headers, body: data.unwrap_or_default(), fetch };
    let (_, answer) = remote.post("/explain", &question).await?;
    if remote.json {
        return Ok(print(answer));
    }
    let validity = match text(&answer["state"]).as_str() {
        "cached" => "Cached",
        "composed" => "Composed",
        "refused" => "Refused",
        _ => "Not cached",
    };
    let reason = answer["reason"].as_str().map(|reason| format!(" ({reason})")).unwrap_or_default();
    let hint = answer["mend"].as_str().map(|hint| format!("{hint}\n")).unwrap_or_default();
    Ok(print(format_args!(
        "{validity}{reason}: {}\n{hint}\n{}",
        text(&answer["summary"]),
        details(&answer)
    )))
}

fn details(answer: &Value) -> Report {
    let (key, entry, mut report) = (&answer["key"], &answer["entry"], Report::default());
    for name in ["url", "route", "upstream"] {
        report.line(name, text(&answer[name]));
    }
    for part in items(&answer["parts"]) {
        report.line("part", format!("{} from {}", text(&part[0]), text(&part[1])));
    }
    report.line("purges path", text(&answer["purges"]["paths"]));
    report.line("purges tags", text(&answer["purges"]["tags"]));
    if answer["purges"]["wide"] == true {
        report.line(
            "purges",
            "all that the origin gave no lifetime, since no `invalidates` says less",
        );
    }
    if answer["purges"]["credential"] == true {
        report.line("purges", "all that rests on its credential");
    }
    if key.is_object() {
        let address = if key["host"] == true { "host, path, query" } else { "path, query" };
        let keyed = std::iter::once(address.into()).chain(items(&key["headers"]).iter().map(text));
        report.line("in the key", keyed.collect::<Vec<_>>().join(", "));
        let dropped = items(&key["dropped_query"]).iter().map(|name| format!("?{}", text(name)));
        report.line(
            "dropped",
            dropped
                .chain(items(&key["dropped_headers"]).iter().map(text))
                .collect::<Vec<_>>()
                .join(", "),
        );
        if let auth @ Value::Object(_) = &key["auth"] {
            let sharing = match text(&auth["shared_by"]) {
                none if none.is_empty() => "all who pass it".into(),
                some => some,
            };
            report.line("auth", format!("{}, shared by {sharing}", text(&auth["name"])));
        }
        if !items(&key["credentials"]).is_empty() {
            let fate = match key["scope"].as_str() {
                Some("user") => "in the key, as a digest",
                Some("public") => "dropped",
                _ => "sent to the origin",
            };
            report.line(
                "credentials",
                format!("{}: {fate} (scope {})", text(&key["credentials"]), text(&key["scope"])),
            );
        }
    }
    if entry.is_object() {
        let [status, state, tier, age] =
            ["status", "state", "tier", "age"].map(|name| text(&entry[name]));
        report.line(
            "entry",
            format!(
                "{status}, {}, {state} in {}, {age} s old",
                size(&entry["bytes"]),
                tier.to_uppercase()
            ),
        );
        report.line("varies by", text(&entry["vary"]));
        report.line("tags", text(&entry["tags"]));
    }
    report
}

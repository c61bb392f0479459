//! `herdgate warm`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::remote::Remote;
use super::{CliError, complain, lines, say};
use crate::config::values::Url;

const MAX_URLS: usize = 1_000_000;

#[derive(Args)]
pub struct WarmArguments {
    /// A path or URL on each line; `-` reads standard input
    file: PathBuf,
    /// How many to fetch at once
    #[arg(long, value_name = "N", default_value = "8")]
    concurrency: NonZeroUsize,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(
    WarmArguments { file, concurrency, remote }: WarmArguments,
) -> Result<ExitCode, CliError> {
    let mut lines = if file.as_os_str() == "-" {
        lines::read(std::io::stdin())
    } else {
        let opened = std::fs::File::open(&file);
        lines::read(opened.map_err(|error| format!("{}: {error}", file.display()))?)
    };
    let mut listed = Vec::new();
    while let Some(line) = lines.recv().await {
        if listed.len() == MAX_URLS {
            return Err(format!("the list has over {MAX_URLS} URLs; split it").into());
        }
        listed.push(line);
    }

    let total = listed.len();
    let mut failures = Vec::new();
    let remote = &remote;
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}, {eta} left")?;
    let bar = ProgressBar::new(total as u64).with_style(style);
    let warming = stream::iter(listed)
        .map(|(number, line)| async move { (number, warm(remote, line).await) });
    let mut warming = warming.buffer_unordered(concurrency.get());
    while let Some((number, outcome)) = warming.next().await {
        if let Some(problem) = outcome? {
            bar.suspend(|| complain(format_args!("line {number}: {problem}")));
            failures.push(json!({ "line": number, "problem": problem }));
        }
        bar.inc(1);
    }
    bar.finish_and_clear();

    let warmed = total - failures.len();
    if remote.json {
        say(json!({ "warmed": warmed, "failed": failures.len(), "failures": failures }));
    } else {
        say(format_args!("warmed {warmed} of {total}"));
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// `Ok(Some(problem))` if this line failed. `Err` is for a failure that every line would meet.
async fn warm(remote: &Remote, line: Result<String, String>) -> Result<Option<String>, CliError> {
    let url = match line.and_then(|url| url.parse::<Url>().map(|_| url)) {
        Ok(url) => url,
        Err(problem) => return Ok(Some(problem)),
    };
    let (_, reply) = remote.post("/warm", &json!({ "urls": [url] })).await?;
    let result = &reply["results"][0];
    if result["warm"] == true {
        return Ok(None);
    }
    let status = result["status"].as_u64().map(|status| format!("{status}, ")).unwrap_or_default();
    let why = result["cache_status"].as_str().unwrap_or_default();
    Ok(Some(format!("{url} was not stored: {status}{why}")))
}

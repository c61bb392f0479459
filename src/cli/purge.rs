//! `herdgate purge`.

use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args};
use http::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::lines::{self, LineReceiver, NumberedLine};
use super::remote::{Remote, Unavailable};
use super::{CliError, caution, complain, say};
use crate::config::RouteTable;
use crate::purge::PurgeRequest;

/// The exit code when not every instance has confirmed a purge.
const UNCONFIRMED: u8 = 3;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long to go on trying once the input has ended.
const PATIENCE: Duration = Duration::from_secs(30);

/// Keeps a call well below the admin API's limit on bodies.
const MAX_BATCH_BYTES: usize = 256 << 10;

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct PurgeArguments {
    /// A path or URL. Without a query it covers every query, and without a host every host
    #[arg(long, group = "what")]
    url: Vec<String>,
    /// A path, and all below it
    #[arg(long, group = "what")]
    prefix: Vec<String>,
    /// Every entry with this tag
    #[arg(long, group = "what")]
    tag: Vec<String>,
    /// Everything
    #[arg(long, group = "what")]
    all: bool,
    /// Only expire the entries: they may still be served stale
    #[arg(long)]
    soft: bool,
    /// Purge as lines arrive: `url U`, `prefix P`, `tag T`, `all`, a bare URL, or a JSON object
    #[arg(long, group = "what")]
    stdin: bool,
    #[command(flatten)]
    remote: Remote,
}

pub async fn run(arguments: PurgeArguments) -> Result<ExitCode, CliError> {
    let PurgeArguments { url: urls, prefix: prefixes, tag: tags, all, soft, stdin, remote } =
        arguments;
    let mut purger = Purger {
        remote,
        batch: PurgeRequest { urls, prefixes, tags, all, soft },
        batch_bytes: 0,
        unconfirmed: false,
        input: None,
    };
    purger.send().await?;
    let mut bad_lines = false;
    if stdin {
        purger.input = Some(lines::read(std::io::stdin()));
        while let Some((number, line)) = purger.next_line().await {
            match line.and_then(|line| Ok((parse(&line)?, line.len()))) {
                Ok((request, bytes)) => {
                    let request = PurgeRequest { soft: soft || request.soft, ..request };
                    purger.add(request, bytes).await?;
                }
                Err(problem) => {
                    bad_lines = true;
                    complain(format_args!("line {number}: {problem}"));
                }
            }
            if purger.input.as_ref().is_some_and(LineReceiver::is_empty) {
                purger.send().await?;
            }
        }
        purger.send().await?;
    }
    if bad_lines {
        Ok(ExitCode::FAILURE)
    } else if purger.unconfirmed {
        Ok(UNCONFIRMED.into())
    } else {
        Ok(ExitCode::SUCCESS)
    }
}

fn parse(line: &str) -> Result<PurgeRequest, String> {
    let mut request = PurgeRequest::default();
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_keyword = |word: &str| matches!(word, "url" | "prefix" | "tag");
    if line.starts_with('{') {
        request = serde_json::from_str(line).map_err(|error| error.to_string())?;
    } else if rest.split_whitespace().skip(1).any(is_keyword) {
        return Err("give each item a line of its own".into());
    } else if word.contains('/') {
        request.urls.push(line.into());
    } else {
        request.add(word, rest.trim())?;
    }
    // Checked here, so that the admin API does not refuse a whole batch for one bad line.
    match request.changes(&RouteTable::default()) {
        Ok(_) => Ok(request),
        // The line's number already names the item, so its index is left out.
        Err(problem) if request.items() == 1 => {
            Err(problem.split_once("[0]: ").map_or(&*problem, |(_, cause)| cause).into())
        }
        Err(problem) => Err(problem),
    }
}

struct Purger {
    remote: Remote,
    batch: PurgeRequest,
    batch_bytes: usize,
    unconfirmed: bool,
    input: Option<LineReceiver>,
}

impl Purger {
    async fn next_line(&mut self) -> Option<NumberedLine> {
        self.input.as_mut()?.recv().await
    }

    /// Retries while the instance is away, if the purge came from standard input: that cannot be read again.
    async fn post(&self, request: &PurgeRequest) -> Result<(StatusCode, Value), CliError> {
        let Some(input) = &self.input else { return self.remote.post("/purge", request).await };
        let mut give_up_at = Instant::now() + PATIENCE;
        let mut has_warned = false;
        loop {
            let error = match self.remote.post("/purge", request).await {
                Err(error) if error.is::<Unavailable>() => error,
                result => return result,
            };
            if input.is_closed() && Instant::now() >= give_up_at {
                return Err(error);
            }
            if !has_warned {
                has_warned = true;
                caution(format_args!("{error}; trying again"));
            }
            sleep(RETRY_PAUSE).await;
            if !input.is_closed() {
                give_up_at = Instant::now() + PATIENCE;
            }
        }
    }

    async fn add(&mut self, request: PurgeRequest, bytes: usize) -> Result<(), CliError> {
        let fits = self.batch.items() + request.items() <= PurgeRequest::MAX_ITEMS
            && self.batch_bytes + bytes <= MAX_BATCH_BYTES;
        if !fits || self.batch.soft != request.soft {
            self.send().await?;
        }
        self.batch.urls.extend(request.urls);
        self.batch.prefixes.extend(request.prefixes);
        self.batch.tags.extend(request.tags);
        self.batch.all |= request.all;
        self.batch.soft = request.soft;
        self.batch_bytes += bytes;
        Ok(())
    }

    async fn send(&mut self) -> Result<(), CliError> {
        let request = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        if request.items() == 0 && !request.all {
            return Ok(());
        }
        let (status, reply) = self.post(&request).await?;
        self.unconfirmed |= status != StatusCode::OK;
        let confirmed = &reply["confirmed"];
        let instances = &reply["instances"];
        if self.remote.json {
            say(&reply);
        } else if status == StatusCode::OK {
            say(format_args!("purged; confirmed by {confirmed} of {instances} instances"));
        } else {
            say(format_args!(
                "purged on {confirmed} of {instances} known instances, but not confirmed; others follow when they reach Redis"
            ));
        }
        Ok(())
    }
}

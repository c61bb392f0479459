//! `herdgate purge`.

use std::process::ExitCode;
use std::time::Duration;

use clap::{ArgGroup, Args};
use http::StatusCode;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::lines::{self, Line, Lines};
use super::remote::{Remote, Unavailable};
use super::{Failure, caution, complain, say};
use crate::config::RouteTable;
use crate::purge::PurgeRequest;

const UNCONFIRMED: u8 = 3;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// How long to go on trying once the input has ended.
const PATIENCE: Duration = Duration::from_secs(30);

/// Keeps a call well below the admin API's limit on bodies.
const MAX_BATCH_BYTES: usize = 256 << 10;

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true)))]
pub struct Arguments {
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

pub async fn run(arguments: Arguments) -> Result<ExitCode, Failure> {
    let Arguments { url: urls, prefix: prefixes, tag: tags, all, soft, stdin, remote } = arguments;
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
                    purger
                        .add(PurgeRequest { soft: soft || request.soft, ..request }, bytes)
                        .await?
                }
                Err(problem) => {
                    bad_lines = true;
                    complain(format_args!("line {number}: {problem}"));
                }
            }
            if purger.input.as_ref().is_some_and(Lines::is_empty) {
                purger.send().await?;
            }
        }
        purger.send().await?;
    }
    Ok(match (bad_lines, purger.unconfirmed) {
        (true, _) => ExitCode::FAILURE,
        (false, true) => UNCONFIRMED.into(),
        (false, false) => ExitCode::SUCCESS,
    })
}

fn parse(line: &str) -> Result<PurgeRequest, String> {
    let mut request = PurgeRequest::default();
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    if !line.starts_with('{')
        && rest.split_whitespace().skip(1).any(|it| matches!(it, "url" | "prefix" | "tag"))
    {
        return Err("give each item a line of its own".into());
    } else if line.starts_with('{') {
        request = serde_json::from_str(line).map_err(|error| error.to_string())?;
    } else if word.contains('/') {
        request.urls.push(line.into());
    } else {
        request.add(word, rest.trim())?;
    }
    // Checked here, so that one bad line does not sink those sent with it.
    match request.changes(&RouteTable::default()) {
        Ok(_) => Ok(request),
        // The line's number names the item.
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
    input: Option<Lines>,
}

impl Purger {
    async fn next_line(&mut self) -> Option<Line> {
        self.input.as_mut()?.recv().await
    }

    /// A line cannot be read twice, so its purge waits for the instance to come back.
    async fn post(&self, request: &PurgeRequest) -> Result<(StatusCode, Value), Failure> {
        let (mut give_up, mut has_warned) = (Instant::now() + PATIENCE, false);
        loop {
            match (self.remote.post("/purge", request).await, &self.input) {
                (Err(error), Some(input))
                    if error.is::<Unavailable>()
                        && (!input.is_closed() || Instant::now() < give_up) =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        caution(format_args!("{error}; trying again"));
                    }
                    sleep(RETRY_PAUSE).await;
                    if !input.is_closed() {
                        give_up = Instant::now() + PATIENCE;
                    }
                }
                (result, _) => return result,
            }
        }
    }

    async fn add(&mut self, request: PurgeRequest, bytes: usize) -> Result<(), Failure> {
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

    async fn send(&mut self) -> Result<(), Failure> {
        let request = std::mem::take(&mut self.batch);
        self.batch_bytes = 0;
        if request.items() == 0 && !request.all {
            return Ok(());
        }
        let (status, reply) = self.post(&request).await?;
        self.unconfirmed |= status != StatusCode::OK;
        let (confirmed, instances) = (&reply["confirmed"], &reply["instances"]);
        match status {
            _ if self.remote.json => say(&reply),
            StatusCode::OK => {
                say(format_args!("purged; confirmed by {confirmed} of {instances} instances"))
            }
            _ => say(format_args!(
                "purged on {confirmed} of {instances} known instances, but not confirmed; others follow when they reach Redis"
            )),
        }
        Ok(())
    }
}

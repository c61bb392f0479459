//! What following needs from each kind of database.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use super::catalog::Catalog;
use super::collector::{Commits, SharedCollector};
use crate::config::values::{DatabaseUrl, TlsMode};

/// A log that has been silent for this long is taken for dead. A healthy one speaks every few seconds.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);

/// A place in a database's log. Later places are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(pub u64);

/// None of these holds a row's value or a password.
#[derive(Debug, thiserror::Error)]
pub enum DatabaseError {
    /// It may mend itself.
    #[error("{0}")]
    Unavailable(String),
    /// Each is a missing right or setting, with its mend.
    #[error("{}", .0.join(". "))]
    Refused(Vec<String>),
    /// A refusal that the server holds against this host. MySQL blocks a host after a hundred.
    #[error("{0}")]
    Handshake(String),
}

pub type Result<T> = std::result::Result<T, DatabaseError>;

/// An ordinary connection, for the questions that the log does not answer.
pub trait Driver: Sized + Send + 'static {
    type Log: Log;

    fn connect(url: &DatabaseUrl) -> impl Future<Output = Result<Self>> + Send;

    /// Fails if a right or a setting is missing. Otherwise it returns advice.
    fn inspect(&mut self) -> impl Future<Output = Result<Vec<String>>> + Send;

    fn catalog(&mut self) -> impl Future<Output = Result<Catalog>> + Send;

    /// The log from about now on, and where it starts. It has a time limit of its own.
    fn open_log(
        &mut self,
        url: &DatabaseUrl,
    ) -> impl Future<Output = Result<(Self::Log, Position)>> + Send;

    /// A place that lies after every commit so far, and that the log is about to reach.
    fn mark(&mut self, reached: Position) -> impl Future<Output = Result<Position>> + Send;

    /// Names the transactions or sessions that may still hide these commits from readers. The
    /// commits are visible once later calls have stopped naming all that the first call named.
    fn unfinished(
        &mut self,
        commits: &Commits,
    ) -> impl Future<Output = Result<HashSet<String>>> + Send;

    /// Whether the catalog is out of date, after the log has shown something that may be DDL.
    fn has_schema_changed(&mut self) -> impl Future<Output = Result<bool>> + Send;

    /// Called several times a second. It fails if following is no longer safe, and returns true if
    /// the schema may have changed without the log's showing it.
    fn tend(&mut self, reached: Position) -> impl Future<Output = Result<bool>> + Send;
}

pub trait Log: Send + 'static {
    fn read(
        self,
        collector: Arc<SharedCollector>,
    ) -> impl Future<Output = Result<Infallible>> + Send;
}

impl DatabaseError {
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    /// `settings` are the parameters of the URL that may be wrong.
    pub fn of_tls(cause: &str, settings: &str) -> Self {
        let problem = if cause.contains("UnsupportedCertVersion") {
            "TLS: the server's or the client's certificate is X.509 version 1; issue it again as \
             version 3, as by giving it a subjectAltName"
                .into()
        } else {
            format!("TLS: {cause}; check {settings}")
        };
        Self::Refused(vec![problem])
    }

    pub fn unexpected(what: &str) -> Self {
        Self::Unavailable(format!("the database sent an unexpected {what}"))
    }
}

impl From<std::io::Error> for DatabaseError {
    fn from(error: std::io::Error) -> Self {
        Self::unavailable(error)
    }
}

/// Fails with the `problems` that apply, if any does.
pub fn refuse_any(problems: impl IntoIterator<Item = (bool, String)>) -> Result<()> {
    let problems = those_that_apply(problems);
    if problems.is_empty() { Ok(()) } else { Err(DatabaseError::Refused(problems)) }
}

pub fn those_that_apply(lines: impl IntoIterator<Item = (bool, String)>) -> Vec<String> {
    lines.into_iter().filter_map(|(applies, line)| applies.then_some(line)).collect()
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        || DatabaseError::unavailable(format_args!("no answer within {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late()))
}

pub async fn in_time<T>(query: impl Future<Output = Result<T>>) -> Result<T> {
    within(QUERY_TIMEOUT, query).await
}

/// Calls `attempt` with whether to use TLS. Where TLS is only preferred, it also tries without.
pub async fn connect_by<T, F>(mode: TlsMode, attempt: impl Fn(bool) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let first = match within(CONNECT_TIMEOUT, attempt(mode != TlsMode::Disable)).await {
        Err(error) if mode == TlsMode::Prefer => error,
        result => return result,
    };
    match within(CONNECT_TIMEOUT, attempt(false)).await {
        // A server that wants TLS refuses the second attempt for that alone.
        Err(_) if matches!(first, DatabaseError::Refused(_)) => Err(first),
        second => second,
    }
}

//! One round trip on the log's connection: the commands, and what their replies mean.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{Pipeline, RedisResult, Value, from_redis_value};

use super::membership::{ListedMember, MemberDetails};
use super::record::{self, Record};
use super::server_info::{ListedReplica, ServerInfo, anonymous_replicas};
use crate::clock::millis;
use crate::config::{RouteTable, file};
use crate::purge::{Change, LogPosition};

/// Names in Redis. They are part of the stored format.
#[derive(Clone)]
pub struct LogKeys {
    /// State, log, members, their positions, the inbox, and the primary's replicas. The inbox's
    /// name is the others' hash tag, which keeps all in one Cluster slot.
    pub keys: [String; 6],
    /// Followed by an instance's id, or by `all`.
    pub channels: String,
    script: String,
    script_hash: String,
}

impl LogKeys {
    pub fn new(settings: &file::Redis) -> Self {
        let namespace = &settings.namespace.0;
        // `allow-oom`, since purges are small and must go on when Redis is full. The last line gives
        // each fleet its own script hash, so that each fleet gets `NOSCRIPT` from a new server.
        let script = format!(
            "#!lua flags=allow-oom\n{}-- {namespace} {}\n",
            include_str!("sync.lua"),
            settings.database()
        );
        let inbox = format!("{namespace}:invalidations");
        let [state, log, members, positions, replicas] =
            ["state", "log", "members", "positions", "replicas"]
                .map(|name| format!("{{{inbox}}}:v1:{name}"));
        Self {
            keys: [state, log, members, positions, inbox, replicas],
            channels: format!("{namespace}:v1:to:"),
            script_hash: redis::Script::new(&script).get_hash().into(),
            script,
        }
    }

    pub fn inbox(&self) -> &str {
        &self.keys[4]
    }
}

/// The commands that this server does not let us use.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RefusedCommands {
    pub info: bool,
    pub wait: bool,
}

/// What the first exchange on a connection finds out.
pub struct PrimaryInfo {
    /// Empty without `INFO`.
    pub term: String,
    pub replicas: Vec<ListedReplica>,
    /// The process has been a primary since it started.
    pub was_never_replica: bool,
    /// The server's end of this connection, which is usually its name as a replica too.
    pub own_address: Option<String>,
    pub refused: RefusedCommands,
}

impl PrimaryInfo {
    pub fn request() -> Pipeline {
        let mut pipeline = redis::pipe();
        pipeline.add_command(ServerInfo::command()).arg("stats").add_command(count_replicas());
        pipeline.cmd("CLIENT").arg("INFO");
        pipeline
    }

    pub fn parse(replies: Vec<Value>) -> RedisResult<Self> {
        let mut replies = Replies(replies.into_iter());
        let info = replies.unless_refused()?.as_ref().and_then(ServerInfo::parse);
        let count = replies.unless_refused()?.and_then(|count| from_redis_value(count).ok());
        let refused = RefusedCommands { info: info.is_none(), wait: count.is_none() };
        let client_info =
            replies.unless_refused()?.and_then(|info| from_redis_value::<String>(info).ok());
        let own_address = client_info.as_deref().and_then(local_address);
        let was_never_replica = info.as_ref().is_some_and(|info| info.was_never_replica);
        let (term, replicas) = match info {
            Some(ServerInfo { term, replicas, .. }) => (term, replicas),
            None => (String::new(), anonymous_replicas(count.unwrap_or(0))),
        };
        Ok(Self { term, replicas, was_never_replica, own_address, refused })
    }
}

/// The `laddr` in a reply to `CLIENT INFO`, without the brackets of an IPv6 address.
fn local_address(client_info: &str) -> Option<String> {
    let address = client_info.split(' ').find_map(|field| field.strip_prefix("laddr="))?;
    Some(address.replace(['[', ']'], ""))
}

/// Does not block. It counts the replicas that have acknowledged the previous exchange.
fn count_replicas() -> redis::Cmd {
    let mut command = redis::cmd("WAIT");
    command.arg(0).arg(0);
    command
}

/// The `WAIT` and `INFO` that go with the script, to check that the true primary ran it.
#[derive(Clone, Copy)]
pub struct FenceRequest {
    pub refused: RefusedCommands,
    pub acknowledgements: usize,
    pub timeout: Duration,
}

impl FenceRequest {
    pub fn waits(self) -> bool {
        self.acknowledgements > 0 && !self.refused.wait
    }

    /// Without `INFO`, a `WAIT` before the script is the only way to count the replicas.
    fn counts_first(self) -> bool {
        self.refused.info && !self.refused.wait
    }
}

/// The arguments of `sync.lua`.
pub struct SyncRequest<'a> {
    pub names: &'a LogKeys,
    pub id: &'a str,
    pub details: MemberDetails,
    pub member_ttl: Duration,
    /// How many labels the log keeps.
    pub capacity: usize,
    /// Names a new epoch or a new member list, should one be needed.
    pub spare_id: u64,
    pub term: &'a str,
    /// The server has said that it does not know the script.
    pub first_run: bool,
    pub applied: LogPosition,
    pub changes: &'a [Change],
    /// The members whose records have been applied here since the last exchange.
    pub authors: String,
    /// The member list comes back unless it still has this version.
    pub known_members_version: &'a str,
    pub complete_list: &'a str,
    /// `ID RENEWAL` for each member whose lease has ended.
    pub lapsed: String,
    /// See `Fence::to_words`.
    pub replicas: (&'a str, String),
    pub fence: Option<FenceRequest>,
}

impl SyncRequest<'_> {
    pub fn pipeline(&self) -> Pipeline {
        let mut pipeline = redis::pipe();
        if self.fence.is_some_and(FenceRequest::counts_first) {
            pipeline.add_command(count_replicas());
        }
        let LogKeys { script, script_hash, .. } = self.names;
        let (command, script) =
            if self.first_run { ("EVAL", script) } else { ("EVALSHA", script_hash) };
        let record =
            if self.changes.is_empty() { Vec::new() } else { record::encode(self.changes) };
        pipeline.cmd(command).arg(script).arg(self.names.keys.len()).arg(&self.names.keys);
        pipeline.arg(self.id).arg(self.details.to_string()).arg(&self.names.channels);
        pipeline.arg(millis(self.member_ttl)).arg(self.capacity).arg(self.spare_id);
        pipeline
            .arg(self.term)
            .arg(self.first_run)
            .arg(self.applied.epoch)
            .arg(self.applied.counter);
        pipeline.arg(record).arg(record::weight(self.changes)).arg(&self.authors);
        pipeline
            .arg(self.known_members_version)
            .arg(self.complete_list)
            .arg(&self.lapsed)
            .arg(&self.replicas);
        if let Some(fence) = self.fence {
            if fence.waits() {
                // A timeout of zero would mean for ever.
                pipeline.cmd("WAIT").arg(fence.acknowledgements).arg(millis(fence.timeout).max(1));
            }
            // Last, so that it tells whether the term was still the one that the script was given.
            if !fence.refused.info {
                pipeline.add_command(ServerInfo::command());
            }
        }
        pipeline
    }
}

pub struct SyncReply {
    pub log: LogReply,
    pub members: MembersReply,
    /// The term that the script used.
    pub term: String,
    /// Each replica with its standing.
    pub stored_replicas: Vec<(String, String)>,
    pub fence: Option<FenceReply>,
}

pub struct LogReply {
    pub epoch: u64,
    /// Records up to here may have been trimmed.
    pub floor: u64,
    pub head: u64,
    /// Where our own record went.
    pub appended: u64,
    pub inbox_has_more: bool,
    pub records: Vec<Record>,
}

pub struct MembersReply {
    pub list: String,
    /// By Redis's clock. A new epoch starts a new list.
    pub age: Duration,
    pub is_complete: bool,
    pub members_version: String,
    /// Empty if the caller's copy is current.
    pub listed: Vec<ListedMember>,
}

pub struct FenceReply {
    /// Absent without `INFO`.
    pub term: Option<String>,
    pub listed: Vec<ListedReplica>,
    pub acknowledgements: usize,
}

impl SyncReply {
    pub fn parse(
        replies: Vec<Value>,
        fence: Option<FenceRequest>,
        routes: &RouteTable,
    ) -> RedisResult<Self> {
        let mut replies = Replies(replies.into_iter());
        let counted =
            if fence.is_some_and(FenceRequest::counts_first) { replies.next()? } else { 0 };
        let (log, members, mut stored): (_, _, BTreeMap<String, String>) = replies.next()?;
        Ok(Self {
            log: LogReply::parse(log, routes)?,
            members: MembersReply::parse(members)?,
            term: stored.remove("term").unwrap_or_default(),
            stored_replicas: stored.into_iter().collect(),
            fence: fence.map(|request| FenceReply::parse(replies, request, counted)).transpose()?,
        })
    }
}

impl LogReply {
    fn parse(reply: Value, routes: &RouteTable) -> RedisResult<Self> {
        let (epoch, floor, head, appended, inbox_has_more, records): (_, _, _, _, _, Vec<Value>) =
            from_redis_value(reply)?;
        let read = |record| Record::read(from_redis_value(record).ok()?, routes);
        let records = records.into_iter().filter_map(read).collect();
        Ok(Self { epoch, floor, head, appended, inbox_has_more, records })
    }
}

impl MembersReply {
    fn parse(reply: Value) -> RedisResult<Self> {
        let (list, age, is_complete, members_version, listed): (_, _, _, _, Vec<_>) =
            from_redis_value(reply)?;
        let member = |(id, position, renewal, details): (_, String, _, String)| ListedMember {
            id,
            applied: record::position(&position),
            renewal,
            details: MemberDetails::parse(&details),
        };
        let listed = listed.into_iter().map(member).collect();
        Ok(Self { list, age: Duration::from_millis(age), is_complete, members_version, listed })
    }
}

impl FenceReply {
    fn parse(mut replies: Replies, request: FenceRequest, counted: usize) -> RedisResult<Self> {
        let acknowledged = if request.waits() { replies.next()? } else { 0 };
        let (term, listed) = if request.refused.info {
            (None, anonymous_replicas(counted.max(acknowledged)))
        } else {
            let info = ServerInfo::parse(&replies.next()?).ok_or_else(malformed)?;
            (Some(info.term), info.replicas)
        };
        // Without `WAIT`, every connected replica counts as having acknowledged.
        let acknowledgements = if request.refused.wait { listed.len() } else { acknowledged };
        Ok(Self { term, listed, acknowledgements })
    }
}

/// The replies to a pipeline, in which each command can fail by itself.
struct Replies(std::vec::IntoIter<Value>);

impl Replies {
    fn next<T: redis::FromRedisValue>(&mut self) -> RedisResult<T> {
        Ok(from_redis_value(self.0.next().ok_or_else(malformed)?.extract_error()?)?)
    }

    /// `None` for a command that is unknown or forbidden.
    fn unless_refused(&mut self) -> RedisResult<Option<Value>> {
        match self.next() {
            Err(error) if matches!(error.code(), Some("ERR" | "NOPERM")) => Ok(None),
            reply => reply.map(Some),
        }
    }
}

fn malformed() -> redis::RedisError {
    (redis::ErrorKind::Parse, "Redis gave an incomplete reply").into()
}

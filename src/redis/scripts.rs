//! The Lua scripts, each with the flags that it runs under.

use std::sync::LazyLock;

pub struct Script {
    pub source: String,
    pub hash: String,
}

impl Script {
    fn new(flags: &str, body: &str) -> Self {
        let source = format!("#!lua flags={flags}\n{body}");
        Self { hash: redis::Script::new(&source).get_hash().into(), source }
    }

    /// Locks and purges are small and bounded, and must go on working when Redis is full.
    fn even_when_full(body: &str) -> Self {
        Self::new("allow-oom", body)
    }
}

pub static CLAIM: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/claim.lua")));
pub static RENEW: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/renew.lua")));
pub static RELEASE: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/complete.lua")));

/// Without flags, a full Redis refuses the script before it has written anything.
pub static COMMIT: LazyLock<Script> =
    LazyLock::new(|| Script::new("", include_str!("lua/complete.lua")));

/// Fails on a replica, before Redis 7, and where scripts are forbidden.
pub static PROBE: LazyLock<Script> = LazyLock::new(|| Script::even_when_full("return 1"));

pub static GET: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full("return redis.call('GET', KEYS[1]) or ''"));
pub static SET: LazyLock<Script> =
    LazyLock::new(|| Script::new("", "redis.call('SET', KEYS[1], ARGV[1])"));

pub static LEAVE: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/leave.lua")));

#[cfg(feature = "database")]
pub static BARRIERS: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/barriers.lua")));

pub static CHECKED: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/checked.lua")));
pub static PEEK: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/peek.lua")));
pub static MEMBERS: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/members.lua")));
pub static WRITES: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/writes.lua")));
pub static ENDED: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/ended.lua")));
pub static HAS_ENDED: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/has_ended.lua")));
pub static THROTTLE: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/throttle.lua")));
pub static TURN: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/turn.lua")));
pub static REPORTS: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/reports.lua")));
pub static VARIANTS: LazyLock<Script> =
    LazyLock::new(|| Script::even_when_full(include_str!("lua/variants.lua")));

//! The JWTs that were refused or logged out before their `exp`. Their tombstones tell the running
//! instances at once. This list tells one that has forgotten a tombstone, or has started since.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::purge::{Label, PurgeTable};
use crate::redis::link::RedisLane;
use crate::redis::{Fleet, RedisBackend, scripts};

/// The most that are kept, both in this process and in Redis.
const MAX_TOKENS: usize = 100_000;
const TOKENS_PER_CALL: usize = 1000;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A token's `exp` in seconds since 1970, and its label.
type EndedToken = (u64, [u8; 8]);

/// The tokens that ended through this instance.
#[derive(Default)]
pub(super) struct EndedTokens {
    tokens: BTreeSet<EndedToken>,
    /// The latest `exp` of a dropped token. Every token that expires by then counts as ended.
    horizon: u64,
    /// Redis has missed a token, or has lost its list.
    must_resend: bool,
}

impl EndedTokens {
    fn insert(&mut self, token: EndedToken, now: u64) {
        self.tokens.insert(token);
        while let Some(&(expires, _)) = self.tokens.first()
            && (expires < now || self.tokens.len() > MAX_TOKENS)
        {
            self.tokens.pop_first();
            self.horizon = self.horizon.max(expires);
        }
    }

    fn latest_expiry(&self) -> u64 {
        self.tokens.last().map_or(0, |&(expires, _)| expires)
    }

    fn contains(&self, token: EndedToken) -> bool {
        token.0 <= self.horizon || self.tokens.contains(&token)
    }
}

impl Fleet {
    pub async fn end_token(&self, label: Label, expires: SystemTime) {
        let token = (seconds(expires), label.to_bytes());
        self.ended_tokens.lock().insert(token, seconds(SystemTime::now()) - 1);
        if let Some(backend) = &self.backend {
            backend.list_ended(&[token], &self.ended_tokens).await;
        }
    }

    /// `None` if Redis cannot be asked.
    pub async fn has_token_ended(&self, label: Label, expires: SystemTime) -> Option<bool> {
        let token = (seconds(expires), label.to_bytes());
        if self.ended_tokens.lock().contains(token) {
            return Some(true);
        }
        let Some(backend) = &self.backend else { return Some(false) };
        if self.is_degraded() {
            return None;
        }
        let keys = [backend.names.ended_tokens()];
        let answer = backend.link.run(RedisLane::Control, &scripts::HAS_ENDED, &keys, |call| {
            call.arg(token.0).arg(&token.1[..])
        });
        answer.await.ok()
    }
}

impl RedisBackend {
    /// Sends this instance's tokens again whenever Redis may lack some of them.
    pub(super) async fn resend_ended(
        self: Arc<Self>,
        ended: Arc<Mutex<EndedTokens>>,
        purges: Arc<PurgeTable>,
    ) {
        let mut known_epoch = purges.checkpoint().position.epoch;
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            // A new epoch means that Redis has lost data, perhaps by loading an older snapshot.
            let epoch = purges.checkpoint().position.epoch;
            ended.lock().must_resend |= epoch != known_epoch;
            known_epoch = epoch;
            let all_have_expired = ended.lock().latest_expiry() < seconds(SystemTime::now());
            if all_have_expired {
                continue;
            }
            // A call without tokens finds out whether Redis has lost the list.
            let has_answered = self.list_ended(&[], &ended).await;
            if !has_answered || !std::mem::take(&mut ended.lock().must_resend) {
                continue;
            }
            let tokens = Vec::from_iter(ended.lock().tokens.iter().copied());
            for batch in tokens.chunks(TOKENS_PER_CALL) {
                if !self.list_ended(batch, &ended).await {
                    break;
                }
            }
        }
    }

    /// Adds the tokens to the list in Redis. Returns `false` if Redis did not answer.
    async fn list_ended(&self, tokens: &[EndedToken], all: &Mutex<EndedTokens>) -> bool {
        let keys = [self.names.ended_tokens()];
        let latest = all.lock().latest_expiry();
        let listed = self.link.run(RedisLane::Control, &scripts::ENDED, &keys, |call| {
            call.arg(MAX_TOKENS).arg(&self.names.instance).arg(latest);
            for (expires, label) in tokens {
                call.arg(expires).arg(&label[..]);
            }
            call
        });
        let had_the_others = listed.await;
        all.lock().must_resend |= had_the_others != Ok(true);
        had_the_others.is_ok()
    }
}

/// Seconds since 1970, rounded up.
fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_gives_way_still_counts_as_ended() {
        let mut ended = EndedTokens::default();
        let token = |number: u64| (1000 + number, number.to_le_bytes());
        for number in 0..MAX_TOKENS as u64 + 5 {
            ended.insert(token(number), 0);
        }
        assert_eq!(ended.tokens.len(), MAX_TOKENS);
        assert!(ended.contains(token(0)) && ended.contains(token(5)));
        assert!(!ended.contains((1005, [9; 8])));
    }
}

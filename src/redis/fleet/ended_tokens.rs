//! The JWTs that were refused or logged out before their `exp`. Their tombstones tell the running
//! instances at once. This list tells one that has forgotten a tombstone, or has started since.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use crate::purge::{Label, PurgeTable};
use crate::redis::link::Traffic;
use crate::redis::{Fleet, RedisBackend, scripts};

/// Here and in Redis.
const MAX_TOKENS: usize = 100_000;
const TOKENS_PER_CALL: usize = 1000;
const RESEND_INTERVAL: Duration = Duration::from_millis(500);

/// A token's `exp` in seconds since 1970, and its label.
type EndedToken = (u64, [u8; 8]);

/// Those that ended through this instance.
#[derive(Default)]
pub(super) struct EndedTokens {
    tokens: BTreeSet<EndedToken>,
    /// Some that expire by then were dropped for lack of room, so all such count as ended.
    horizon: u64,
    /// Redis has missed one.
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

    fn contains(&self, token: EndedToken) -> bool {
        token.0 <= self.horizon || self.tokens.contains(&token)
    }
}

impl Fleet {
    pub async fn end_token(&self, label: Label, expires: SystemTime) {
        let token = (seconds(expires), label.to_bytes());
        self.ended_tokens.lock().insert(token, seconds(SystemTime::now()) - 1);
        if let Some(backend) = &self.backend
            && !backend.list_ended(&[token]).await
        {
            self.ended_tokens.lock().must_resend = true;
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
        let answer = backend.link.run(Traffic::Control, &scripts::HAS_ENDED, &keys, |call| {
            call.arg(token.0).arg(&token.1[..])
        });
        answer.await.ok()
    }
}

impl RedisBackend {
    /// Sends this instance's tokens again whenever Redis has missed one, or may have lost its data.
    pub(super) async fn resend_ended(
        self: Arc<Self>,
        ended: Arc<Mutex<EndedTokens>>,
        purges: Arc<PurgeTable>,
    ) {
        let mut sent_in_epoch = 0;
        loop {
            tokio::time::sleep(RESEND_INTERVAL).await;
            let epoch = purges.checkpoint().position.epoch;
            let has_missed = std::mem::take(&mut ended.lock().must_resend);
            if std::mem::replace(&mut sent_in_epoch, epoch) == epoch && !has_missed {
                continue;
            }
            let tokens = Vec::from_iter(ended.lock().tokens.iter().copied());
            for batch in tokens.chunks(TOKENS_PER_CALL) {
                if !self.list_ended(batch).await {
                    ended.lock().must_resend = true;
                    break;
                }
            }
        }
    }

    /// Whether Redis has taken them.
    async fn list_ended(&self, tokens: &[EndedToken]) -> bool {
        let keys = [self.names.ended_tokens()];
        let listed = self.link.run::<()>(Traffic::Control, &scripts::ENDED, &keys, |call| {
            call.arg(MAX_TOKENS);
            for (expires, label) in tokens {
                call.arg(expires).arg(&label[..]);
            }
            call
        });
        listed.await.is_ok()
    }
}

/// Rounded up.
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

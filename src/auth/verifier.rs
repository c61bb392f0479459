//! Verifies each token once, and remembers the result.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use super::jwks::Jwks;
use super::key_set::KeySet;
use super::token::UnverifiedToken;
use crate::clock::Moment;
use crate::config::{Jwt, KeySource};
use crate::policy::Reason;
use crate::purge::{Label, PurgeMeta, PurgeTable, Sequence};
use crate::route::Claims;

/// Room for some 35,000 tokens. The least recently used is forgotten, and verified again if it returns.
const MAX_BYTES: u64 = 24 << 20;

/// Measured bytes besides the claims: moka's bookkeeping, `Verified`, and the allocator's rounding.
const PER_TOKEN: usize = 620;

/// What is needed at run time for one `[auth.NAME] jwt`.
pub struct Verifier {
    settings: Jwt,
    keys: Keys,
    /// Keyed by a digest of the credential. Holds only validly signed tokens, so strangers cannot fill it.
    verified: Cache<[u8; 32], Arc<Verified>>,
}

enum Keys {
    Fixed(KeySet),
    Published(Arc<Jwks>),
}

/// A token whose issuer, audience and signature were right.
pub struct Verified {
    claims: Arc<Claims>,
    not_before: SystemTime,
    pub expires: SystemTime,
    /// The digest of the key set that verified it.
    keys: [u8; 32],
    /// Holds the label of its credential, and how far the tombstones have been searched for that.
    pub purge_meta: PurgeMeta,
    /// Remembers a refusal after its tombstone is gone.
    is_refused: AtomicBool,
}

impl Verifier {
    /// Takes over the keys that `earlier` has downloaded, so that a reload does not need the issuer.
    pub fn new(name: &str, settings: &Jwt, earlier: Option<&Self>) -> Result<Self, String> {
        let keys = match (&settings.keys, earlier.map(|earlier| &earlier.keys)) {
            (KeySource::Fixed(key), _) => Keys::Fixed(KeySet::of_one(key.clone())),
            (KeySource::Jwks(url), Some(Keys::Published(jwks))) if jwks.settings == *url => {
                Keys::Published(jwks.clone())
            }
            (KeySource::Jwks(url), _) => Keys::Published(Jwks::start(name, url.clone())?.into()),
        };
        let weight = |_: &_, token: &Arc<Verified>| {
            u32::try_from(PER_TOKEN + token.claims.weight()).unwrap_or(u32::MAX)
        };
        let verified = Cache::builder()
            .max_capacity(MAX_BYTES)
            .weigher(weight)
            .eviction_policy(EvictionPolicy::lru())
            .build();
        Ok(Self { settings: settings.clone(), keys, verified })
    }

    /// The remembered result for a credential, if the current keys verified it.
    pub fn recall(&self, credential: &[u8], now: Moment) -> Option<Arc<Verified>> {
        let token = self.verified.get(blake3::hash(credential).as_bytes())?;
        let current_keys = self.with_keys(now, |keys| keys.digest)?;
        (current_keys == token.keys).then_some(token)
    }

    pub async fn verify(&self, credential: &[u8]) -> Result<Arc<Verified>, Reason> {
        if let Some(known) = self.recall(credential, Moment::now()) {
            return Ok(known);
        }
        // These come first, so that a stale token or another issuer's does not cause a download.
        let token = UnverifiedToken::read(credential, &self.settings)?;
        check_time(token.not_before, token.expires)?;
        let mut signer = self.signer_of(&token);
        if signer.is_err()
            && let Keys::Published(jwks) = &self.keys
        {
            jwks.refresh().await;
            signer = self.signer_of(&token);
        }
        let digest = blake3::hash(credential).into();
        let was_refused = self.verified.get(&digest).is_some_and(|old| old.is_refused());
        let verified = Arc::new(Verified {
            keys: signer?,
            claims: token.claims.into(),
            not_before: token.not_before,
            expires: token.expires,
            purge_meta: PurgeMeta::new([Label::credential(credential)].into(), Default::default()),
            is_refused: was_refused.into(),
        });
        self.verified.insert(digest, verified.clone());
        Ok(verified)
    }

    /// The digest of the key set that holds the signing key.
    fn signer_of(&self, token: &UnverifiedToken) -> Result<[u8; 32], Reason> {
        let check = |keys: &KeySet| {
            if keys.has_signed(token) { Ok(keys.digest) } else { Err(Reason::TokenSignature) }
        };
        self.with_keys(Moment::now(), check).unwrap_or(Err(Reason::AuthUnavailable))
    }

    fn with_keys<T>(&self, now: Moment, read: impl FnOnce(&KeySet) -> T) -> Option<T> {
        match &self.keys {
            Keys::Fixed(keys) => Some(read(keys)),
            Keys::Published(jwks) => jwks.keys(now).map(|keys| read(&keys)),
        }
    }
}

impl Verified {
    /// Its claims, unless it has expired or the origin has refused it.
    pub fn claims(&self, purges: &PurgeTable) -> Result<Arc<Claims>, Reason> {
        check_time(self.not_before, self.expires)?;
        if purges.has_own_tombstone(&self.purge_meta) {
            self.refuse();
        }
        if self.is_refused() { Err(Reason::CredentialRefused) } else { Ok(self.claims.clone()) }
    }

    /// True if this instance may have missed or forgotten the token's tombstone. The caller must then
    /// check the fleet's list of ended tokens.
    pub fn may_have_missed_its_end(&self, purges: &PurgeTable) -> bool {
        !self.is_refused() && !purges.knows_all_since(self.purge_meta.checked())
    }

    /// Records that the list of ended tokens did not have it at purge sequence `asked`.
    pub fn note_not_ended(&self, asked: Sequence, purges: &PurgeTable) {
        // We may have its tombstone even though the list does not have it.
        if purges.has_own_tombstone(&self.purge_meta) {
            self.refuse();
        }
        self.purge_meta.note_checked(asked);
    }

    pub fn refuse(&self) {
        self.is_refused.store(true, Ordering::Relaxed);
    }

    fn is_refused(&self) -> bool {
        self.is_refused.load(Ordering::Relaxed)
    }
}

fn check_time(not_before: SystemTime, expires: SystemTime) -> Result<(), Reason> {
    let is_valid_now = (not_before..expires).contains(&SystemTime::now());
    if is_valid_now { Ok(()) } else { Err(Reason::TokenExpired) }
}

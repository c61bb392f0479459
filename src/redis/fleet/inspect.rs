//! What the operator may ask about the fleet. Nothing here changes it.

use std::time::Duration;

use serde::Serialize;

use crate::clock::{Moment, millis};
use crate::entry::Entry;
use crate::policy::Reason;
use crate::protocol::{Follower, MemberDetails};
use crate::redis::link::Traffic;
use crate::redis::{Fleet, RedisBackend, VariantKey, scripts};

/// The one version that says nothing about itself.
const FIRST_VERSION: &str = "0.1.0";

#[derive(Serialize)]
pub struct MemberStatus {
    pub id: String,
    pub this: bool,
    /// Since its last heartbeat.
    pub silent_ms: u64,
    #[serde(rename = "in_step")]
    pub holds_read_lease: bool,
    pub version: String,
    /// A digest of its configuration.
    pub config: Option<String>,
}

impl Fleet {
    /// Just this instance, if it is alone or Redis cannot be asked.
    pub async fn members(&self, config_digest: &str) -> Vec<MemberStatus> {
        let mut members = match &self.backend {
            Some(backend) => backend.members().await.unwrap_or_default(),
            None => Vec::new(),
        };
        members.retain(|member| member.id != self.instance);
        members.push(MemberStatus {
            id: self.instance.clone(),
            this: true,
            silent_ms: 0,
            holds_read_lease: self.holds_read_lease(Moment::now()),
            version: env!("CARGO_PKG_VERSION").into(),
            config: Some(config_digest.into()),
        });
        members.sort_by(|a, b| a.id.cmp(&b.id));
        members
    }

    /// What is weaker or slower than it should be, in sentences.
    pub fn warnings(&self, members: &[MemberStatus]) -> Vec<&'static str> {
        let mut warnings =
            self.backend.as_ref().map(|backend| backend.log.warnings()).unwrap_or_default();
        let this = members.iter().find(|member| member.this);
        let pairs = || members.iter().filter_map(|other| Some((this?, other)));
        if pairs().any(|(this, other)| this.version != other.version) {
            warnings.push("the members' versions differ");
        }
        // Each version has its own way to make the digest.
        if pairs().any(|(this, other)| this.version == other.version && this.config != other.config)
        {
            warnings.push(
                "the members' configurations differ; where their routes label entries differently, \
                 each write purges more than it names",
            );
        }
        warnings
    }

    pub fn instances(&self) -> usize {
        self.backend.as_ref().map_or(1, |backend| backend.log.read(Follower::instances))
    }

    /// The variant's entry in L2, or else its key's latest, and any hit-for-miss marker.
    pub async fn peek(&self, variant_key: &VariantKey) -> (Option<Entry>, Option<Reason>) {
        let Some(backend) = &self.backend else { return (None, None) };
        let keys = backend.names.of(variant_key);
        let reply = backend.link.run(Traffic::Bulk, &scripts::PEEK, &keys, |call| {
            call.arg(variant_key.variant.to_string())
        });
        let (encoded, elapsed, marker): (Vec<u8>, u64, Vec<u8>) = reply.await.unwrap_or_default();
        let mut entry =
            Entry::decode(&encoded.into(), Moment::now() - Duration::from_millis(elapsed));
        if let Some(entry) = &mut entry {
            self.adopt(entry).await;
        }
        (entry, Reason::named(&marker))
    }
}

impl RedisBackend {
    async fn members(&self) -> Option<Vec<MemberStatus>> {
        let timing = self.link.timing();
        let listed =
            self.link.run(Traffic::Control, &scripts::MEMBERS, &self.names.log.keys, |call| call);
        let listed: Vec<(String, u64, String)> = listed.await.ok()?;
        let member = |(id, left, details): (String, u64, String)| {
            let silent_ms = millis(timing.member_ttl).saturating_sub(left);
            let (version, config) = match MemberDetails::parse(&details) {
                Some(details) => (details.version, Some(details.config)),
                None => (FIRST_VERSION.into(), None),
            };
            let holds_read_lease = silent_ms < millis(timing.lease());
            MemberStatus { id, this: false, silent_ms, holds_read_lease, version, config }
        };
        Some(listed.into_iter().map(member).collect())
    }
}

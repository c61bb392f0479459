//! What the operator may ask about the fleet. Nothing here changes it.

use std::time::Duration;

use serde::Serialize;

use super::link::Lane;
use super::{Fleet, Subject, scripts};
use crate::clock::Moment;
use crate::entry::Entry;
use crate::policy::Reason;

#[derive(Serialize)]
pub struct Member {
    pub id: String,
    pub this: bool,
    /// Since its last heartbeat.
    pub silent_ms: u64,
    pub in_step: bool,
}

impl Fleet {
    /// Just this instance, if it is alone or Redis cannot be asked.
    pub async fn members(&self) -> Vec<Member> {
        let listed = match &self.shared {
            Some(shared) => shared.log.members().await,
            None => None,
        };
        let alone = || Member {
            id: self.instance.clone(),
            this: true,
            silent_ms: 0,
            in_step: self.is_in_step(Moment::now()),
        };
        listed.unwrap_or_else(|| vec![alone()])
    }

    pub fn instances(&self) -> usize {
        self.shared.as_ref().map_or(1, |shared| shared.log.instances())
    }

    /// The subject's entry in L2, or else its key's latest; and its pass.
    pub async fn peek(&self, subject: &Subject) -> (Option<Entry>, Option<Reason>) {
        let Some(shared) = &self.shared else { return (None, None) };
        let keys = shared.names.of(subject);
        let reply = shared
            .link
            .run(Lane::Bulk, &scripts::PEEK, &keys, |call| call.arg(subject.variant.to_string()));
        let (encoded, elapsed, pass): (Vec<u8>, u64, Vec<u8>) = reply.await.unwrap_or_default();
        let mut entry =
            Entry::decode(&encoded.into(), Moment::now() - Duration::from_millis(elapsed));
        if let Some(entry) = &mut entry {
            self.adopt(entry).await;
        }
        (entry, Reason::named(&pass))
    }
}

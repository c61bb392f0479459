//! Ties a user's entries to the credentials in their key.

use std::time::SystemTime;

use super::ReadRequest;
use crate::cache::Authenticator;
use crate::clock::Moment;
use crate::entry::{Entry, PackedMeta};
use crate::policy::Sent;
use crate::purge::{Label, PurgeMeta, PurgeTable, tags};
use crate::route::{FilledTags, credentials, redact};
use crate::store::ThrottleKey;

impl ReadRequest {
    pub fn is_caller_degraded(&self) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.degraded)
    }

    /// The URL, and the caller that the origin sees if the request is sent in this way.
    pub fn throttle_key(&self, sent: Sent) -> ThrottleKey {
        let route = &self.route.settings;
        let key = self.keyed.key;
        let caller = if sent != Sent::ForEveryone && self.left_out.has_credentials {
            credentials::caller(route, &self.head_as_it_came(), &key)
        } else {
            credentials::caller(route, &self.request, &key)
        };
        ThrottleKey { key, caller }
    }

    pub fn is_caller(&self, caller: u64) -> bool {
        [Sent::ForEveryone, Sent::AsItCame]
            .iter()
            .any(|&sent| self.throttle_key(sent).caller == caller)
    }

    /// The URL, with any credential removed.
    pub fn shown_url(&self) -> String {
        redact::shown(&self.request.target, &self.route.settings.globals)
    }

    pub fn has_expired_token(&self) -> bool {
        self.expiry().is_some_and(|expiry| expiry <= SystemTime::now())
    }

    /// Makes an entry end at its token's `exp`, and at a 401. This is also done to each entry from L2,
    /// so that the revoker here knows its credentials.
    pub fn tie_to_credentials(&self, entry: &mut Entry) {
        let route = &self.route.settings;
        if let Some(expiry) = self.expiry() {
            let age = entry.age(Moment::now());
            let mut meta = entry.meta();
            meta.end_at(age + expiry.duration_since(SystemTime::now()).unwrap_or_default());
            entry.meta = PackedMeta::of(&meta);
        }
        let mut labels = Label::of_keyed_credentials(route, &self.request);
        if !labels.is_empty() {
            self.route.revoker.note_accepted(&labels);
            labels.retain(|label| !entry.purge_meta.labels.contains(label));
            labels.extend_from_slice(&entry.purge_meta.labels);
            entry.purge_meta = PurgeMeta::new(labels.into(), entry.purge_meta.checkpoint);
        }
    }

    /// Whether the check that gave the caller's claims has been purged. The origin may by now answer
    /// this caller as one with other claims.
    pub fn has_outdated_claims(&self, purges: &PurgeTable) -> bool {
        let Some(caller) = &self.caller else { return false };
        let Some(Authenticator::Check(check)) = &self.route.authenticator else { return false };
        let check = &check.settings;
        let filled = FilledTags::of_read(
            check,
            &self.request.target,
            Some(&*caller.claims),
            &Default::default(),
        );
        let labels = tags::entry_labels(&filled, check);
        labels
            .into_iter()
            .chain([Label::WIDE])
            .any(|label| purges.is_purged_since(label, caller.checked))
    }

    fn expiry(&self) -> Option<SystemTime> {
        credentials::expiry(&self.route.settings, &self.request)
    }
}

//! Entries that version 0.2 has left in Redis. That version shared more than is safe.
//!
//! On routes that supply lifetimes, its entries have other keys and are never found.

use std::time::{Duration, SystemTime};

use super::Entry;
use crate::clock::Moment;
use crate::config::Route;
use crate::config::file::Scope;
use crate::policy::{Credentials, RequestFacts, ResponseHead, ResponseTiming, decide};
use crate::purge::Label;

impl Entry {
    /// False for an entry from version 0.2 that the current rules would not store.
    pub fn is_safe_on(&self, route: &Route) -> bool {
        if self.purge_meta.labels.contains(&Label::SHARING_RULES) {
            return true;
        }
        // The entry does not record whether it was fetched with cookies, so assume the worst.
        let may_be_personal = route.scope == Scope::Auto && self.meta().for_tokens;
        let credentials = if may_be_personal { Credentials::Cookie } else { Credentials::None };
        let received = SystemTime::now() - Moment::now().since(self.received());
        let head = ResponseHead {
            status: self.status,
            headers: &self.headers.unpack(),
            length: None,
            timing: ResponseTiming { received, delay: Duration::ZERO },
        };
        let facts = RequestFacts { credentials, ..RequestFacts::default() };
        decide(&facts, &head, &route.rules).store.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::route;
    use crate::entry::PackedMeta;
    use crate::policy::CacheMeta;

    #[test]
    fn only_what_would_be_stored_today_is_safe() {
        for (keys, lines, for_tokens, is_safe) in [
            ("", "cache-control: max-age=60", false, true),
            ("scope = 'user'", "cache-control: max-age=60, must-revalidate", true, true),
            ("", "cache-control: max-age=60, must-revalidate", true, false),
            ("", "cache-control: max-age=60, public", true, false),
            ("", "cache-control: max-age=60\nx-auth-token: 1", false, false),
            ("", "last-modified: Sun, 06 Nov 1994 08:49:37 GMT", false, false),
        ] {
            let mut entry = Entry::example(lines, b"soup", Moment::now());
            entry.meta = PackedMeta::of(&CacheMeta { for_tokens, ..entry.meta() });
            assert_eq!(entry.is_safe_on(&route(keys)), is_safe, "{keys} {lines}");
        }
    }
}

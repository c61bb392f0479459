//! An entry's `CacheMeta` in half the room.

use std::time::Duration;

use crate::policy::CacheMeta;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PackedMeta {
    nanoseconds: [u64; 5],
    stale_on_request: bool,
    for_tokens: bool,
}

impl PackedMeta {
    pub fn of(meta: &CacheMeta) -> Self {
        let durations = [
            meta.age_on_arrival,
            meta.lifetime,
            meta.stale_while_revalidate,
            meta.stale_if_error,
            meta.kept_for,
        ];
        Self {
            nanoseconds: durations
                .map(|duration| u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)),
            stale_on_request: meta.stale_on_request,
            for_tokens: meta.for_tokens,
        }
    }

    pub fn unpack(self) -> CacheMeta {
        let [age_on_arrival, lifetime, stale_while_revalidate, stale_if_error, kept_for] =
            self.nanoseconds.map(Duration::from_nanos);
        CacheMeta {
            age_on_arrival,
            lifetime,
            stale_while_revalidate,
            stale_if_error,
            kept_for,
            stale_on_request: self.stale_on_request,
            for_tokens: self.for_tokens,
        }
    }
}

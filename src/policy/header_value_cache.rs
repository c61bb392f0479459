//! Header values that differ only by a small number, each made once, so that a hit allocates none.

use std::sync::OnceLock;

use http::HeaderValue;

/// An hour's worth of seconds.
const KEPT: usize = 3601;

pub struct HeaderValueCache([OnceLock<HeaderValue>; KEPT]);

impl HeaderValueCache {
    pub const fn new() -> Self {
        Self([const { OnceLock::new() }; KEPT])
    }

    /// `text` must be printable ASCII, and always the same for one number.
    pub fn get(
        &self,
        number: impl TryInto<usize>,
        text: impl FnOnce() -> String,
    ) -> Option<HeaderValue> {
        match number.try_into().ok().and_then(|number| self.0.get(number)) {
            // A static value is cloned without touching a reference count that all threads share.
            Some(slot) => {
                Some(slot.get_or_init(|| HeaderValue::from_static(text().leak())).clone())
            }
            None => text().try_into().ok(),
        }
    }
}

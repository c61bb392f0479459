//! Puts a large future on the heap without copying it.

use std::pin::Pin;

/// `Box::pin` builds a future on the stack and copies all of it, though most is not yet in use.
/// Allocating first lets the compiler build it in place.
#[inline(always)]
pub fn boxed<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), make()))
}

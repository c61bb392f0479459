//! Why an attempt at an upstream failed.

use std::error::Error;

use crate::descriptors;
use crate::origin::error::{OriginError, cause, causes};

/// An error with its cause, for the log.
pub struct Failure {
    pub error: OriginError,
    pub cause: String,
}

impl Failure {
    pub fn because(error: OriginError, cause: impl Into<String>) -> Self {
        Self { error, cause: cause.into() }
    }

    pub fn of(error: &(dyn Error + 'static)) -> Self {
        Self::because(OriginError::of(error), cause(error))
    }

    pub fn connecting(error: impl Error + 'static) -> Self {
        let is_ours =
            causes(&error).any(|it| it.downcast_ref().is_some_and(descriptors::is_shortage));
        Self::because(
            if is_ours { OriginError::NoDescriptor } else { OriginError::Unreachable },
            cause(&error),
        )
    }
}

impl From<OriginError> for Failure {
    fn from(error: OriginError) -> Self {
        Self::because(error, error.to_string())
    }
}

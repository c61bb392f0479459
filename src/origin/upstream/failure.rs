//! Why an attempt at an upstream failed.

use std::error::Error;

use crate::descriptors;
use crate::origin::error::{OriginError, cause, causes};

/// An error with its cause, for the log.
pub struct AttemptError {
    pub error: OriginError,
    pub cause: String,
}

impl AttemptError {
    pub fn because(error: OriginError, cause: impl Into<String>) -> Self {
        Self { error, cause: cause.into() }
    }

    pub fn of(error: &(dyn Error + 'static)) -> Self {
        Self::because(OriginError::of(error), cause(error))
    }

    pub fn connecting(error: impl Error + 'static) -> Self {
        let lacks_descriptors =
            causes(&error).any(|cause| cause.downcast_ref().is_some_and(descriptors::is_shortage));
        let kind =
            if lacks_descriptors { OriginError::NoDescriptor } else { OriginError::Unreachable };
        Self::because(kind, cause(&error))
    }
}

impl From<OriginError> for AttemptError {
    fn from(error: OriginError) -> Self {
        Self::because(error, error.to_string())
    }
}

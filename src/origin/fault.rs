//! The ways in which an exchange with an origin ends without a response.

use std::error::Error;

use serde::{Deserialize, Serialize};

/// Sent between instances by position: add new ones at the end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    #[error("The origin could not be reached.")]
    Unreachable,
    #[error("The origin did not answer in time.")]
    Timeout,
    #[error("The origin closed the connection before its answer was complete.")]
    Broken,
    #[error("The origin's answer was not valid HTTP.")]
    Malformed,
    #[error("The fetch ended unexpectedly.")]
    Internal,
    #[error("The request body is larger than this proxy accepts.")]
    UploadTooLarge,
    #[error("The request body arrived too slowly.")]
    UploadTooSlow,
    #[error("The request body was cut short or malformed.")]
    UploadBroken,
}

impl Fault {
    pub fn may_have_reached_origin(self) -> bool {
        self != Self::Unreachable
    }
    /// A fault that one of our own bodies raised is found again among the causes.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        let connecting = |cause: &(dyn Error + 'static)| {
            cause.downcast_ref().is_some_and(hyper_util::client::legacy::Error::is_connect)
        };
        match causes().find_map(|cause| cause.downcast_ref()) {
            Some(&fault) => fault,
            None if causes().any(connecting) => Self::Unreachable,
            None if causes().any(|c| c.downcast_ref().is_some_and(hyper::Error::is_parse)) => {
                Self::Malformed
            }
            None => Self::Broken,
        }
    }
}

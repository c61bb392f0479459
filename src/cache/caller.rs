//! Who a request is from, on a route with `auth`.

use std::sync::Arc;

use crate::policy::Reason;
use crate::purge::Sequence;
use crate::route::Claims;

/// A caller whose credential has passed the route's `auth`.
#[derive(Clone)]
pub struct Caller {
    pub claims: Arc<Claims>,
    /// The purges that had been applied when the claims were looked up.
    pub checked: Sequence,
    /// This instance may have missed a purge that ended the credential.
    pub degraded: bool,
}

impl Caller {
    /// For a request that nobody has identified. It matters only on a route with `auth`.
    pub const UNKNOWN: Result<Self, Reason> = Err(Reason::NoCredentials);
}

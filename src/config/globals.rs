//! What every route has to know about the rest of the configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::file::{self, File, Scope};
use super::values::{Field, Identities, Network};
use crate::pattern::{Shape, Template};

/// A write or a 401 on one route concerns the entries of others, so all routes share one of these.
#[derive(Default)]
pub struct Globals {
    pub(super) auth: BTreeMap<String, file::Auth>,
    /// Each `[auth]` table's `from`.
    pub auth_sources: Vec<Field>,
    /// All that any route lists under `identity`.
    pub identities: Identities,
    pub trusted_proxies: Vec<Network>,
    /// Whether a refused credential may have something to lose.
    pub has_user_routes: bool,
    pub has_verified_routes: bool,
    /// Some route has `key.ignore_case`.
    pub ignores_case: bool,
    /// Of the `tags` and of the `invalidates` that a request may be unable to fill in.
    pub open_tags: BTreeSet<Shape>,
    pub open_invalidates: BTreeSet<Shape>,
    pub(super) open_invalidates_digest: Option<[u8; 16]>,
}

impl Globals {
    pub(super) fn of(file: &File) -> Self {
        let open_invalidates = open(file.routes.iter().flat_map(|route| route.invalidates.all()));
        let routes = file.routes.iter().chain([&file.defaults]);
        Self {
            auth: file.auth.clone(),
            auth_sources: file.auth.values().map(|auth| auth.from.clone()).collect(),
            identities: routes.flat_map(|route| &route.identity).collect(),
            trusted_proxies: file.server.trusted_proxies.clone(),
            has_user_routes: file.routes.iter().any(|route| route.effective_scope() == Scope::User),
            has_verified_routes: file.routes.iter().any(|route| route.verify.0 > 0.0),
            ignores_case: file.routes.iter().any(|route| route.key.ignore_case),
            open_tags: open(file.routes.iter().flat_map(|route| &route.tags)),
            open_invalidates_digest: super::fingerprint::of_shapes(&open_invalidates),
            open_invalidates,
        }
    }
}

fn open<'a>(templates: impl Iterator<Item = &'a Template>) -> BTreeSet<Shape> {
    templates.filter(|template| template.is_open()).map(Template::shape).collect()
}

/// Routes are printed for the configuration's digest, and each would repeat all of this.
impl fmt::Debug for Globals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Globals").finish_non_exhaustive()
    }
}

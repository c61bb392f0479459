//! After a wrong hit, a route is purged by every change until the rules change.
//!
//! That state is a tombstone, so it reaches every instance as a purge does. Each change sets it
//! again, so it stays in the log for instances that start later.

use super::{Label, PurgeTable, Sequence};
use crate::config::{PurgeRules, Route, RouteTable};

/// Purging these labels trips the route, and drops its entries.
pub fn labels(route: &Route, rules: PurgeRules) -> [Label; 3] {
    [Label::route(route), Label::tripped(route, rules), Label::ANY_TRIPPED]
}

pub fn tripped<'a>(table: &'a RouteTable, purges: &PurgeTable) -> Vec<&'a Route> {
    let is_set = |label| purges.is_purged_since(label, Sequence::default());
    if !is_set(Label::ANY_TRIPPED) {
        return Vec::new();
    }
    let verified = table.all.iter().filter(|route| route.verify > 0.0);
    verified
        .map(|route| &**route)
        .filter(|route| is_set(Label::tripped(route, table.purge_rules)))
        .collect()
}

/// What any change has to purge.
pub fn due(table: &RouteTable, purges: &PurgeTable) -> Vec<Label> {
    tripped(table, purges).into_iter().flat_map(|route| labels(route, table.purge_rules)).collect()
}

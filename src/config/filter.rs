//! A filter of existing ids, checked against the routes that use it.

use std::f64::consts::LN_2;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::file::{self, File, ParamType, at_least};
use super::route_table::upstream;
use super::values::Url;
use super::{ConfigError, PurgeRules, Route, RouteTable};
use crate::pattern::Pattern;

/// A filter is one Redis value, and Redis blocks while it copies a value.
const MAX_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub struct Filter {
    pub name: String,
    pub source: Source,
    /// How its routes read an id.
    pub kind: ParamType,
    pub capacity: u32,
    pub bytes: usize,
    pub hashes: u32,
    pub rebuild_every: Duration,
    pub routes: Vec<Arc<Route>>,
    /// The purge rules of the configuration that this filter belongs to.
    pub purge_rules: PurgeRules,
    /// Filters with equal fingerprints are interchangeable.
    pub fingerprint: [u8; 32],
}

#[derive(Debug)]
pub enum Source {
    File(PathBuf),
    /// A full URL, and a plain route to its upstream.
    Upstream(Url, Arc<Route>),
}

impl Filter {
    pub(super) fn compile(
        name: &str,
        keys: &file::Filter,
        file: &File,
        table: &RouteTable,
        folder: &Path,
    ) -> Result<Self, ConfigError> {
        let field = |key: &str| format!("filters.{name}.{key}").trim_end_matches('.').to_owned();
        let blame = |key, message: &str| ConfigError::new(field(key), message);
        let uses_it =
            |route: &&Arc<Route>| route.exists.as_ref().is_some_and(|exists| exists.filter == name);
        let routes: Vec<_> = table.all.iter().filter(uses_it).cloned().collect();
        let Some(first) = routes.first() else {
            return Err(blame(
                "",
                &format!(
                    "no route uses it; add exists = {{ filter = \"{name}\", key = \"{{id}}\" }} to one"
                ),
            ));
        };
        let kind = first.id_kind();
        if let Some(other) = routes.iter().find(|route| route.id_kind() != kind) {
            return Err(blame(
                "",
                &format!(
                    "`{}` and `{}` read its ids differently; give both the same type in `params`",
                    first.name, other.name
                ),
            ));
        }
        at_least(&field("rebuild_every"), keys.rebuild_every, 1000)?;
        let bits_per_id = -keys.false_positive_rate.0.ln() / (LN_2 * LN_2);
        let bytes = (f64::from(keys.capacity) * bits_per_id / 8.0).ceil() as usize;
        if keys.false_positive_rate.0 < 1e-9 {
            return Err(blame(
                "false_positive_rate",
                "too low; 0.001 is usual, and 1e-9 the least",
            ));
        }
        if !(1..=MAX_BYTES).contains(&bytes) {
            return Err(blame(
                "capacity",
                "must be at least 1, and the filter at most 64 MiB: about 37,000,000 ids at 0.001",
            ));
        }

        let mut hasher = blake3::Hasher::new();
        hasher.update(
            format!("filter {name} {} {bytes} {} ", kind.described(), keys.capacity).as_bytes(),
        );
        let source = match (&keys.source, &keys.file) {
            (Some(Url(path)), None) if path.host().is_none() => {
                let chosen = keys.upstream.as_ref().unwrap_or(&first.upstream);
                let upstream = upstream(file, chosen, &field("upstream"))?;
                keys.request_headers
                    .check()
                    .map_err(|message| blame("request_headers", &message))?;
                let plain = file::Route {
                    request_headers: keys.request_headers.clone(),
                    ..Default::default()
                };
                let pattern = Pattern::everything();
                let globals = Arc::default();
                let route = Route::new(name.into(), &pattern, &plain, upstream, &globals);
                hasher.update(&route.fingerprint).update(path.to_string().as_bytes());
                let url = format!("http://{}{path}", upstream.1.url.0[0].authority);
                let url = url.parse().map_err(|hint: String| blame("source", &hint))?;
                Source::Upstream(url, route.into())
            }
            (Some(_), None) => {
                return Err(blame(
                    "source",
                    "is asked of an upstream; write just a path, like \"/album-ids\"",
                ));
            }
            (None, Some(_))
                if keys.upstream.is_some() || keys.request_headers.names().next().is_some() =>
            {
                return Err(blame(
                    "file",
                    "`upstream` and `request_headers` go with `source`; remove them",
                ));
            }
            (None, Some(path)) => {
                // Hash the contents, so that a filter built from an older file is never reused.
                let path = folder.join(path);
                let read = std::fs::File::open(&path)
                    .and_then(|file| hasher.update_reader(file).map(drop));
                read.map_err(|error| {
                    blame("file", &format!("{} cannot be read: {error}", path.display()))
                })?;
                Source::File(path)
            }
            _ => {
                return Err(blame(
                    "",
                    "give one of source = \"/album-ids\" and file = \"ids.txt\"",
                ));
            }
        };
        let hashes = ((bits_per_id * LN_2).round() as u32).max(1);
        let fingerprint = hasher.update(&hashes.to_le_bytes()).finalize().into();
        Ok(Self {
            name: name.into(),
            source,
            kind,
            capacity: keys.capacity,
            bytes,
            hashes,
            rebuild_every: keys.rebuild_every.0,
            routes,
            purge_rules: table.purge_rules,
            fingerprint,
        })
    }
}

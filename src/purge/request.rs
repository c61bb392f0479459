//! A purge as an operator or an application asks for it.

use serde::{Deserialize, Serialize};

use super::typed::{self, Reach};
use super::{Change, Hosts, Label, tags};
use crate::config::RouteTable;
use crate::route::{FilledTags, Location, query};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object with urls, prefixes, tags or all")]
pub struct PurgeRequest {
    pub urls: Vec<String>,
    pub prefixes: Vec<String>,
    pub tags: Vec<String>,
    pub all: bool,
    pub soft: bool,
}

impl PurgeRequest {
    pub const MAX_ITEMS: usize = 1000;
    const MAX_READINGS: usize = 8 * Self::MAX_ITEMS;

    pub fn items(&self) -> usize {
        self.urls.len() + self.prefixes.len() + self.tags.len()
    }

    /// Adds one `url`, `prefix`, `tag`, `all` or `soft`.
    pub fn add(&mut self, field: &str, value: &str) -> Result<(), String> {
        let switch = || match value.to_ascii_lowercase().as_str() {
            "" | "true" | "1" | "yes" => Ok(true),
            "false" | "0" | "no" => Ok(false),
            _ => Err(format!("`{field}` takes true or false")),
        };
        match field.to_ascii_lowercase().as_str() {
            "url" => self.urls.push(value.into()),
            "prefix" => self.prefixes.push(value.into()),
            "tag" => self.tags.push(value.into()),
            "all" => self.all = switch()?,
            "soft" => self.soft = switch()?,
            _ => return Err("expected `url`, `prefix`, `tag`, `all` or `soft`".into()),
        }
        Ok(())
    }

    /// Errors name an item by its index, since a URL may hold a secret.
    pub fn changes(&self, routes: &RouteTable) -> Result<Vec<Change>, String> {
        if self.items() == 0 && !self.all {
            return Err("there is nothing to purge; give a URL, a prefix, a tag, or all".into());
        }
        if self.items() > Self::MAX_ITEMS {
            return Err(format!("one purge takes at most {} items", Self::MAX_ITEMS));
        }
        let mut labels = Vec::new();
        if self.all {
            labels.push(Label::ALL);
        }
        let mut readings = 0;
        let mut count = |more: usize| {
            readings += more;
            if readings > Self::MAX_READINGS {
                return Err("the items hold too many lists; give each URL or tag on its own");
            }
            Ok(())
        };
        for (field, texts) in [("urls", &self.urls), ("prefixes", &self.prefixes)] {
            for (index, text) in texts.iter().enumerate() {
                let blame = |hint: String| format!("{field}[{index}]: {hint}");
                let reaches = typed::urls(text.trim()).map_err(blame)?;
                count(reaches.len())?;
                for reach in reaches {
                    labels.extend(match (reach, field) {
                        (Reach::Below(host, folder), _) => below(&host, &folder, routes),
                        (Reach::Url(url), "urls") => of_url(&url, routes),
                        (Reach::Url(prefix), _) => of_prefix(&prefix, routes).map_err(blame)?,
                    });
                }
            }
        }
        let mut named = FilledTags::default();
        for (index, text) in self.tags.iter().enumerate() {
            let tags = typed::tags(text).map_err(|hint| format!("tags[{index}]: {hint}"))?;
            count(tags.len())?;
            named.tags.extend(tags.into_iter().map(Into::into));
        }
        labels.extend(tags::purge_labels(&named, &routes.globals));
        // The labels of tags and queries depend on the routes. Those of paths and prefixes do not.
        if !self.tags.is_empty() || self.urls.iter().any(|url| url.contains('?')) {
            labels.push(Label::record_rules(routes.purge_rules));
        }
        let change = if self.soft { Change::Expire } else { Change::Purge };
        Ok(labels.into_iter().map(change).collect())
    }
}

fn of_url(url: &Location, routes: &RouteTable) -> Vec<Label> {
    let Some(typed) = url.target.query() else {
        return each(url, url.target.path(), routes, Label::path);
    };
    // Each route's entries are labelled with the query that its own key keeps.
    let kept = routes.query_filters.iter().map(|rules| query::filtered(typed, rules));
    let mut queries = vec![query::normal_form(typed).into_owned()];
    queries.extend(kept.map(|kept| query::normal_form(&kept).into_owned()));
    queries.sort_unstable();
    queries.dedup();
    let with_query = |query: &String| {
        each(url, url.target.path(), routes, |hosts, path| Label::url(hosts, path, query))
    };
    queries.iter().flat_map(with_query).collect()
}

fn of_prefix(prefix: &Location, routes: &RouteTable) -> Result<Vec<Label>, String> {
    let path = prefix.target.path();
    if prefix.target.query().is_some() {
        return Err("a prefix is a path, with no query".into());
    }
    if path.ends_with('/') {
        return Ok(below(prefix, path, routes));
    }
    let mut labels = of_url(prefix, routes);
    labels.extend(below(prefix, &format!("{path}/"), routes));
    Ok(labels)
}

fn below(host: &Location, folder: &str, routes: &RouteTable) -> Vec<Label> {
    each(host, folder, routes, Label::below)
}

/// One label for each form of this host and path that an entry may be labelled with.
fn each(
    host: &Location,
    path: &str,
    routes: &RouteTable,
    label: impl Fn(Hosts, &str) -> Label,
) -> Vec<Label> {
    let mut labels = Vec::new();
    for path in Label::spellings(path, routes.globals.ignores_case) {
        if host.has_host {
            labels.push(label(Hosts::One(host.target.host_name()), &path));
            labels.push(label(Hosts::Unkeyed, &path));
        } else {
            labels.push(label(Hosts::Every, &path));
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn covers(field: &str, value: &str, host: Hosts, path: &str, query: &str) -> bool {
        let mut request = PurgeRequest::default();
        request.add(field, value).unwrap();
        let changes = request.changes(&RouteTable::default()).unwrap();
        Label::of_entry(&[host], path, query)
            .into_iter()
            .any(|label| changes.contains(&Change::Purge(label)))
    }

    #[test]
    fn what_is_left_out_of_a_url_is_covered() {
        for (url, expected) in [
            ("/a", true),
            ("/a?y=2&x=1", true),
            ("HTTPS://H.test:8443/b/../%61#top", true),
            ("/a?x=1", false),
            ("/a/", false),
            ("http://other.test/a", false),
        ] {
            assert_eq!(
                covers("url", url, Hosts::One("h.test"), "/a", "x=1&y=2"),
                expected,
                "{url}"
            );
        }
        assert!(covers("url", "http://any.test/a", Hosts::Unkeyed, "/a", ""));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_prefix_ends_at_a_segment(prefix in "(/[ab]{1,2}){1,3}/?", path in "(/[ab]{1,2}){1,4}/?") {
            let rest = path.strip_prefix(&prefix);
            let expected = rest.is_some_and(|rest| prefix.ends_with('/') || rest.is_empty() || rest.starts_with('/'));
            prop_assert_eq!(covers("prefix", &prefix, Hosts::Unkeyed, &path, ""), expected);
        }

        #[test]
        fn depth_never_hides_an_entry(prefix in "(/a){10,30}", rest in "(/b){0,3}") {
            let path = format!("{prefix}{rest}");
            prop_assert!(covers("prefix", &prefix, Hosts::Unkeyed, &path, ""));
        }
    }
}

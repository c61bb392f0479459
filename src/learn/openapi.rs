//! Reads what `init` needs from a Swagger 2.0 or OpenAPI 3 document: the paths, and the headers that
//! carry credentials.

use std::collections::BTreeSet;

use http::HeaderName;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use crate::pattern::{Pattern, Tree};
use crate::route::{Role, role};

/// Characters that a document's path may hold, but that a route's path must percent-encode.
const NOT_LITERAL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

const OPERATIONS: [&str; 9] =
    ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

/// Aliases within aliases can expand a few lines to any size.
const MAX_EXPANDED_EVENTS: usize = 10_000_000;

#[derive(Default)]
pub struct Api {
    pub paths: Vec<Pattern>,
    /// Only the headers that herdgate does not already treat as credentials.
    pub credential_headers: BTreeSet<String>,
    /// Paths that cannot be a route. The catch-all takes them.
    pub skipped: usize,
}

impl Api {
    /// `place` is the path that the document came from. `upstream_base` is the path of the upstream's
    /// URL, which clients do not send.
    pub fn parse(text: &str, place: &str, upstream_base: &str) -> Result<Self, String> {
        let document = read(text.trim_start_matches('\u{feff}'))?;
        let Some(version) = document.get("openapi").or(document.get("swagger")) else {
            return Err(
                "this is not an OpenAPI document: it has no `openapi` or `swagger` version".into(),
            );
        };
        if !version.to_string().trim_matches('"').starts_with(['2', '3']) {
            return Err("only Swagger 2.0 and OpenAPI 3 can be read".into());
        }
        let paths = &document["paths"];
        if !(paths.is_null() || paths.is_object()) || paths.get("$ref").is_some() {
            return Err(
                "`paths` must list the paths itself; bundle the document into one file".into()
            );
        }
        let swagger_base = document["basePath"].as_str().map(|path| tidy(path, "/"));
        let base = swagger_base.or_else(|| base_path(&document, place)).unwrap_or_default();
        let mut api = Self { credential_headers: credential_headers(&document), ..Self::default() };
        let mut known = Tree::default();
        // `x-` members are extensions.
        for (path, item) in members(paths).filter(|(path, _)| !path.starts_with("x-")) {
            for base in bases_of(item, &base, place) {
                let whole = format!("{base}/{}", path.trim_start_matches('/'));
                let sent = whole.strip_prefix(upstream_base).filter(|rest| rest.starts_with('/'));
                let Some(pattern) = pattern_for(sent.unwrap_or(&whole)) else {
                    api.skipped += 1;
                    continue;
                };
                // Templates that differ only in their names are one route.
                if known.insert(&pattern, ()).is_none() {
                    api.paths.push(pattern);
                }
            }
        }
        Ok(api)
    }
}

fn credential_headers(document: &Value) -> BTreeSet<String> {
    let swagger_schemes = members(&document["securityDefinitions"]);
    let openapi_schemes = members(&document["components"]["securitySchemes"]);
    let mut headers = BTreeSet::new();
    for (_, scheme) in swagger_schemes.chain(openapi_schemes) {
        let Some(name) = scheme["name"].as_str() else { continue };
        let Ok(name) = name.parse::<HeaderName>() else { continue };
        if scheme["in"] == "header" && role(name.as_str()) != Role::Credential {
            headers.insert(name.to_string());
        }
    }
    headers
}

fn read(text: &str) -> Result<Value, String> {
    if text.trim_start().starts_with('<') {
        return Err(
            "this is HTML or XML; give the JSON or YAML document that the page loads".into()
        );
    }
    serde_json::from_str(text).or_else(|as_json| {
        // Only what aliases expand to needs a limit. The rest is bounded by the size of the text.
        let budget = serde_saphyr::budget! {
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_aliases: usize::MAX,
            max_anchors: usize::MAX,
            max_merge_keys: usize::MAX,
            max_recorded_anchor_events: MAX_EXPANDED_EVENTS,
            max_depth: 128,
            max_total_scalar_bytes: 512 << 20,
            enforce_alias_anchor_ratio: false,
        };
        let alias_limits =
            serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EXPANDED_EVENTS };
        let options = serde_saphyr::options! {
            with_snippet: false,
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
            null_as_string: true,
            budget: budget,
            alias_limits: alias_limits,
        };
        serde_saphyr::from_str_with_options(text, options).map_err(|as_yaml| {
            if text.trim_start().starts_with('{') {
                format!("this is not valid JSON: {as_json}")
            } else {
                format!("this is not an OpenAPI document: it is neither JSON nor YAML ({as_yaml})")
            }
        })
    })
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

/// The `servers` of a path replace the document's, and those of an operation the path's.
fn bases_of(item: &Value, of_document: &str, place: &str) -> BTreeSet<String> {
    let of_path = base_path(item, place).unwrap_or_else(|| of_document.into());
    let operations = OPERATIONS.iter().filter_map(|method| item.get(method));
    let bases: BTreeSet<_> = operations
        .map(|operation| base_path(operation, place).unwrap_or_else(|| of_path.clone()))
        .collect();
    if bases.is_empty() { [of_path].into() } else { bases }
}

/// The path of the first of an object's `servers`.
fn base_path(object: &Value, place: &str) -> Option<String> {
    let server = &object["servers"][0];
    let mut url = server["url"].as_str()?.to_owned();
    for (name, variable) in members(&server["variables"]) {
        let default = variable["default"]
            .as_str()
            .map_or_else(|| variable["default"].to_string(), String::from);
        url = url.replace(&format!("{{{name}}}"), &default);
    }
    Some(match url.split_once("//") {
        Some((_, rest)) => tidy(rest.split_once('/').map_or("", |(_, path)| path), "/"),
        None => tidy(&url, place),
    })
}

/// Resolves the path against `place`. It is then empty, or has a slash at its start and none at its end.
fn tidy(path: &str, place: &str) -> String {
    let folder = if path.starts_with('/') {
        ""
    } else {
        place.rsplit_once('/').map_or("", |(folder, _)| folder)
    };
    let mut segments = Vec::new();
    for segment in folder.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment),
        }
    }
    segments.iter().map(|segment| format!("/{segment}")).collect()
}

/// All from a segment's first parameter to its last, such as `{sha}.{type}`, becomes one parameter.
fn pattern_for(path: &str) -> Option<Pattern> {
    let path = path.split(['?', '#']).next()?.trim_end_matches('{');
    let mut names = BTreeSet::new();
    let segment = |text: &str| {
        if !text.contains(['{', '}', '*']) && !text.starts_with(':') {
            return utf8_percent_encode(text, NOT_LITERAL).to_string();
        }
        let (before, text, after) = match (text.find('{'), text.rfind('}')) {
            (Some(first), Some(last)) if first < last && !text.contains('*') => {
                (&text[..first], &text[first..last], &text[last + 1..])
            }
            _ => ("", text, ""),
        };
        let words = text
            .split(|letter: char| !letter.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty());
        let mut name = words.collect::<Vec<_>>().join("_");
        if name.is_empty() {
            name = "id".into();
        }
        while !names.insert(name.clone()) {
            name.push('_');
        }
        let [before, after] = [before, after].map(|text| utf8_percent_encode(text, NOT_LITERAL));
        format!("{before}{{{name}}}{after}")
    };
    path.split('/').map(segment).collect::<Vec<_>>().join("/").parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn paths(text: &str, upstream_base: &str) -> Vec<String> {
        Api::parse(text, "/docs/api.json", upstream_base)
            .unwrap()
            .paths
            .iter()
            .map(Pattern::to_string)
            .collect()
    }

    #[test]
    fn odd_and_clashing_templates_become_routes() {
        let json = r#"{"swagger": "2.0", "basePath": "/v1/", "paths": {"/c/{sha}.{type}": {}, "/c/{sha}": {},
            "/d/{id}/{id}": {}, "/e/**": {}, "/f{?page}": {}, "/g h": {}, "/100%": {}, "x-note": 1}}"#;
        assert_eq!(
            paths(json, ""),
            ["/v1/c/{sha}", "/v1/d/{id}/{id_}", "/v1/e/{id}", "/v1/f", "/v1/g%20h"]
        );
    }

    #[test]
    fn yaml_gives_its_base_path_unless_the_upstream_has_it() {
        let yaml = "\u{feff}openapi: 3.1.0\r\nservers:\r\n- url: https://{host}/{v}\r\n  variables: {v: {default: v2}}\r\n\
                    paths:\r\n  /a: {get: {responses: {200: {}}}}\r\n  /a: {null: .inf}\r\n";
        assert_eq!(
            (paths(yaml, ""), paths(yaml, "/v2")),
            (vec!["/v2/a".into()], vec!["/a".into()])
        );
    }

    #[test]
    fn each_operation_has_the_base_path_that_the_document_gives_it() {
        let json = r#"{"openapi": "3.1.0", "servers": [{"url": "./v1"}], "paths": {
            "/Orders({id})": {}, "/Users({id})": {},
            "/files": {"servers": [{"url": "../storage"}]},
            "/jobs": {"get": {"servers": [{"url": "https://h/queue"}]}, "post": {}}}}"#;
        let expected = [
            "/docs/v1/Orders({id})",
            "/docs/v1/Users({id})",
            "/storage/files",
            "/docs/v1/jobs",
            "/queue/jobs",
        ];
        assert_eq!(paths(json, ""), expected);
    }

    #[test]
    fn yaml_may_have_many_nodes_and_aliases() {
        let path =
            |number| format!("  /r{number}: {{get: *error, x-list: [{}]}}\n", "0,".repeat(900));
        let yaml = format!(
            "openapi: 3.0.3\nx-error: &error {{a: b}}\npaths:\n{}",
            String::from_iter((0..300).map(path))
        );
        assert_eq!(paths(&yaml, "").len(), 300);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_paths_give_a_file_that_passes_check(paths in prop::collection::vec(r#"[/a{}$.*:%?"\\é ]{0,8}"#, 0..6)) {
            let paths = serde_json::Map::from_iter(paths.into_iter().map(|path| (path, Value::Null)));
            let api = Api::parse(&serde_json::json!({ "openapi": "3.0.0", "paths": paths }).to_string(), "/", "").unwrap();
            let text = crate::learn::starter(&"http://127.0.0.1:1".parse().unwrap(), &api, false, None);
            let settings = crate::config::Settings::parse("h.toml", &text, &|_| None);
            prop_assert!(settings.is_ok(), "{text}\n{settings:?}");
        }
    }
}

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

#[derive(Default)]
pub struct Api {
    pub paths: Vec<Pattern>,
    /// Only the headers that herdgate does not already treat as credentials.
    pub credential_headers: BTreeSet<String>,
    /// Paths that cannot be a route. The catch-all takes them.
    pub skipped: usize,
}

impl Api {
    /// `upstream_base` is the path of the upstream's URL, which clients do not send.
    pub fn parse(text: &str, upstream_base: &str) -> Result<Self, String> {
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
        let base = base_path(&document);
        let mut api = Self { credential_headers: credential_headers(&document), ..Self::default() };
        let mut known = Tree::default();
        for (path, _) in members(paths) {
            // `x-` members are extensions.
            if path.starts_with("x-") {
                continue;
            }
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
        let options = serde_saphyr::options! {
            with_snippet: false,
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
            non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
            null_as_string: true,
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

/// Empty, or with a slash at its start and none at its end.
fn base_path(document: &Value) -> String {
    let server = &document["servers"][0];
    let mut url =
        document["basePath"].as_str().or(server["url"].as_str()).unwrap_or_default().to_owned();
    for (name, variable) in members(&server["variables"]) {
        url = url.replace(&format!("{{{name}}}"), variable["default"].as_str().unwrap_or("0"));
    }
    let path = match url.split_once("//") {
        Some((_, rest)) => rest.split_once('/').map_or("", |(_, path)| path),
        None => &url,
    };
    path.split('/')
        .filter(|segment| !matches!(*segment, "" | "."))
        .map(|segment| format!("/{segment}"))
        .collect()
}

/// A segment with any parameter in it, such as `{sha}.{type}`, becomes one parameter.
fn pattern_for(path: &str) -> Option<Pattern> {
    let path = path.split(['?', '#']).next()?.trim_end_matches('{');
    let mut names = BTreeSet::new();
    let segment = |text: &str| {
        if !text.contains(['{', '}', '*']) && !text.starts_with(':') {
            return utf8_percent_encode(text, NOT_LITERAL).to_string();
        }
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
        format!("{{{name}}}")
    };
    path.split('/').map(segment).collect::<Vec<_>>().join("/").parse().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn paths(text: &str, upstream_base: &str) -> Vec<String> {
        Api::parse(text, upstream_base).unwrap().paths.iter().map(Pattern::to_string).collect()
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_paths_give_a_file_that_passes_check(paths in prop::collection::vec(r#"[/a{}$.*:%?"\\é ]{0,8}"#, 0..6)) {
            let paths = serde_json::Map::from_iter(paths.into_iter().map(|path| (path, Value::Null)));
            let api = Api::parse(&serde_json::json!({ "openapi": "3.0.0", "paths": paths }).to_string(), "").unwrap();
            let text = crate::learn::starter(&"http://127.0.0.1:1".parse().unwrap(), &api, false, None);
            let settings = crate::config::Settings::parse("h.toml", &text, &|_| None);
            prop_assert!(settings.is_ok(), "{text}\n{settings:?}");
        }
    }
}

//! Reads the TOML text: expands variables, applies `[defaults]`, and keeps track of lines.

use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue, Deserializer};

use super::File;
use super::error::{ConfigError, suggest};

pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Keys that say which requests a route is for, rather than how it treats them.
const NOT_IN_DEFAULTS: &[&str] = &["path", "host", "keep_warm", "exists", "compose", "logout"];

/// The keys that a composed route takes. Storing and fetching are set on its parts' routes.
const FOR_COMPOSED: &[&str] = &[
    "path",
    "host",
    "compose",
    "params",
    "exists",
    "rate_limit",
    "fallback",
    "request_headers",
    "response_headers",
];

/// `edit` may change the document before variables and defaults are applied.
pub fn read(
    text: &str,
    variables: Variables,
    edit: impl Fn(&mut DeTable),
) -> Result<File, ConfigError> {
    let mut document = DeTable::parse(text).map_err(|error| {
        ConfigError::new("", format!("not valid TOML: {}", error.message()))
            .at_offset(error.span().map(|span| span.start))
    })?;
    edit(document.get_mut());
    for (key, value) in document.get_mut().iter_mut() {
        expand_all(key.get_ref(), value, variables)?;
    }
    check_composed(document.get_ref())?;
    apply_defaults(document.get_mut())?;
    serde_path_to_error::deserialize(Deserializer::from(document)).map_err(|error| {
        ConfigError::new(error.path().to_string(), reword(error.inner().message()))
            .at_offset(error.inner().span().map(|span| span.start))
    })
}

/// Turns serde's lists of expected names into a suggestion, and its type names into TOML's.
fn reword(message: &str) -> String {
    // serde quotes a misplaced string in full. Drop it, because it may hold a password or token.
    if let Some((_, expected)) =
        message.strip_prefix("invalid type: string").and_then(|rest| rest.rsplit_once("\", "))
    {
        return reword(expected);
    }
    let mut quoted = message.split('`').skip(1).step_by(2);
    match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(typed)) => format!("unknown key; {}", suggest(typed, quoted)),
        (Some("unknown variant"), Some(typed)) => {
            format!("unknown value `{typed}`; {}", suggest(typed, quoted))
        }
        (Some("missing field"), Some(key)) => format!("`{key}` is missing; add it"),
        _ if message.ends_with("map, expected a sequence") => {
            "a list is expected here; a list of tables has its header in double brackets, like \
             [[routes]], and a name with a dot goes in quotes"
                .into()
        }
        _ => message
            .replace("expected a sequence", "expected a list; put it in [square brackets]")
            .replace("expected a boolean", "expected true or false, without quotes")
            .replace("expected u32", "expected a whole number, without quotes")
            .replace("expected i64", "expected a whole number, without quotes")
            .replace("expected f64", "expected a number, without quotes"),
    }
}

fn expand_all(
    field: &str,
    value: &mut Spanned<DeValue>,
    variables: Variables,
) -> Result<(), ConfigError> {
    match value.get_mut() {
        DeValue::String(text) => {
            *text =
                expand(text, variables).map_err(|message| ConfigError::new(field, message))?.into();
        }
        DeValue::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                expand_all(&format!("{field}[{index}]"), item, variables)?;
            }
        }
        DeValue::Table(table) => {
            for (key, value) in table.iter_mut() {
                expand_all(&format!("{field}.{}", key.get_ref()), value, variables)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// `${NAME}` and `${NAME:-fallback}`. As in a shell, the fallback also replaces an empty value.
fn expand(mut text: &str, variables: Variables) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        let (reference, rest) = after.split_once('}').ok_or("`${` is not closed; add `}`")?;
        let value = match reference.split_once(":-") {
            Some((name, fallback)) => match variables(name) {
                Some(value) if !value.is_empty() => value,
                _ => fallback.into(),
            },
            None => variables(reference).ok_or_else(|| {
                format!("the variable {reference} is not set; set it, or write ${{{reference}:-fallback}}")
            })?,
        };
        expanded.extend([before, &value]);
        text = rest;
    }
    Ok(expanded + text)
}

fn suits_composed(key: &Spanned<DeString>) -> bool {
    FOR_COMPOSED.contains(&key.get_ref().as_ref())
}

fn check_composed(document: &DeTable) -> Result<(), ConfigError> {
    let routes = document.get("routes").and_then(|routes| routes.get_ref().as_array());
    let Some(routes) = routes else { return Ok(()) };
    for (index, route) in routes.iter().enumerate() {
        if let Some(route) = route.get_ref().as_table()
            && route.contains_key("compose")
            && let Some(key) = route.keys().find(|key| !suits_composed(key))
        {
            let message = format!(
                "a composed route takes only `{}`; move this to its parts' routes",
                FOR_COMPOSED.join("`, `")
            );
            return Err(ConfigError::new(format!("routes[{index}].{}", key.get_ref()), message));
        }
    }
    Ok(())
}

fn apply_defaults(document: &mut DeTable) -> Result<(), ConfigError> {
    let defaults = document.get("defaults").map(|defaults| defaults.get_ref().clone());
    let Some(DeValue::Table(defaults)) = defaults else {
        return Ok(());
    };
    if let Some(key) = NOT_IN_DEFAULTS.iter().find(|key| defaults.contains_key(**key)) {
        let message = "this cannot have a default; move it into a [[routes]] table";
        return Err(ConfigError::new(format!("defaults.{key}"), message));
    }
    if let Some(DeValue::Array(routes)) = document.get_mut("routes").map(Spanned::get_mut) {
        for route in routes.iter_mut() {
            if let DeValue::Table(route) = route.get_mut() {
                inherit_defaults(route, &defaults);
            }
        }
    }
    Ok(())
}

fn inherit_defaults<'a>(route: &mut DeTable<'a>, defaults: &DeTable<'a>) {
    let is_composed = route.contains_key("compose");
    for (name, default) in defaults {
        if is_composed && !suits_composed(name) {
            continue;
        }
        let own = route.entry(name.clone()).or_insert_with(|| default.clone());
        if name.get_ref() == "key"
            && let DeValue::Table(own) = own.get_mut()
            && let DeValue::Table(default) = default.get_ref()
        {
            inherit_key_settings(own, default);
        }
    }
}

/// `version` and `ignore_case` describe the origin, so a route with its own `key` keeps them.
fn inherit_key_settings<'a>(own: &mut DeTable<'a>, defaults: &DeTable<'a>) {
    for (name, value) in defaults {
        if matches!(name.get_ref().as_ref(), "version" | "ignore_case") {
            own.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
}

/// `routes`, `2` and `ttl` for `routes[2].ttl`.
pub fn steps(field: &str) -> impl Iterator<Item = &str> {
    field.split(['.', '[', ']']).filter(|step| !step.is_empty())
}

/// Finds the line of a mistake.
pub struct LineFinder<'a> {
    text: &'a str,
    root: Option<DeValue<'a>>,
}

impl<'a> LineFinder<'a> {
    pub fn of(text: &'a str) -> Self {
        let root = DeTable::parse(text).ok().map(|document| {
            let mut document = document.into_inner();
            // A route's key may come from `[defaults]`. Mistakes there are reported by `read`.
            apply_defaults(&mut document).ok();
            DeValue::Table(document)
        });
        Self { text, root }
    }

    pub fn place(&self, error: ConfigError, file: &str) -> ConfigError {
        let offset = error.offset.or_else(|| self.offset_of(&error.field));
        error.in_file(file, offset.map(|offset| self.line_at(offset)))
    }

    fn line_at(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }

    /// The offset of the field or, if the file lacks it, of the nearest enclosing table.
    fn offset_of(&self, field: &str) -> Option<usize> {
        let mut value = self.root.as_ref()?;
        let mut offset = None;
        for step in steps(field) {
            let next = match step.parse::<usize>() {
                Ok(index) if value.is_array() => value.get(index),
                _ => value.get(step),
            };
            let Some(next) = next else { break };
            value = next.get_ref();
            offset = Some(next.span().start);
        }
        offset
    }
}

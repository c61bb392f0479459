use std::time::Duration;

use proptest::prelude::*;

use super::values::ConfigDuration;
use super::*;

const UPSTREAM: &str = "[upstreams.api]\nurl = \"http://127.0.0.1:3000\"\n";

fn parse(text: &str) -> Result<Settings, String> {
    let variables = |name: &str| (name == "TTL").then(|| "7s".to_owned());
    Settings::parse("h.toml", text, &variables).map_err(|error| error.to_string())
}

/// The compiled form of one route, `/a/{id}`, with these keys.
pub fn route(keys: &str) -> std::sync::Arc<Route> {
    let text = format!("{UPSTREAM}[[routes]]\npath = \"/a/{{id}}\"\n{keys}");
    parse(&text).unwrap().routes.all.last().unwrap().clone()
}

#[test]
fn a_parameter_may_be_called_reply_or_sent() {
    let keys = "path = '/a/{reply}/{sent}'\ntags = ['a:{reply}:{sent}']";
    let routes = parse(&format!("{UPSTREAM}[[routes]]\n{keys}")).unwrap().routes;
    assert!(routes.all.iter().flat_map(|route| &route.tags).all(|tag| !tag.is_open()));
}

#[test]
fn mistakes_name_line_field_and_mend() {
    let route = "[[routes]]\npath = \"/a\"\n";
    for (rest, expected) in [
        (
            format!("{route}tags = ['a:{{$.id}}']"),
            "h.toml:5: routes[0].tags: `{$.id}` has no source",
        ),
        (
            format!("{route}tags = ['a:{{reply.items[*.id}}']"),
            "h.toml:5: routes[0].tags: `{reply.items[*.id}` is not a JSONPath: it goes wrong after",
        ),
        (
            format!("{route}tags = ['a:{{sent.id}}']"),
            "h.toml:5: routes[0].tags: `{sent.id}` is only for",
        ),
        (
            format!("{route}invalidates = {{ 'PATCH a b' = [] }}"),
            "h.toml:5: routes[0].invalidates: `a b` is not a field",
        ),
        (
            format!("{route}invalidates = {{ 'PUT PATCH' = [] }}"),
            "h.toml:5: routes[0].invalidates: `PATCH` is not a field",
        ),
        (
            format!("{route}invalidates = {{ 'PUT a,b' = [], 'put b, a,' = [] }}"),
            "h.toml:5: routes[0].invalidates: `put b, a,` is there twice",
        ),
        (
            format!("{route}tll = \"1s\""),
            "h.toml:5: routes[0].tll: unknown key; did you mean `ttl`?",
        ),
        (
            format!("{route}ttl = 60"),
            "h.toml:5: routes[0].ttl: a duration needs a unit; write \"60s\"",
        ),
        (format!("{route}ttl = \"5M\""), "h.toml:5: routes[0].ttl: `M` could be minutes or months"),
        (
            format!("{route}ttl = \"${{NOPE}}\""),
            "h.toml:5: routes[0].ttl: the variable NOPE is not set",
        ),
        (
            format!("{route}upstream = \"apii\""),
            "h.toml:5: routes[0].upstream: there is no upstream `apii`; did you",
        ),
        (format!("{route}{route}"), "h.toml:6: routes[1].path: `/a` matches the same requests"),
        (
            format!("{route}key.headers = ['X-Forwarded-For']"),
            "h.toml:5: routes[0].key.headers: X-Forwarded-For",
        ),
        (
            format!("{route}key.headers = ['X-API-Key']\nscope = 'public'"),
            "h.toml:5: routes[0].key.headers: scope \"public\" removes",
        ),
        (format!("{route}jitter = 10"), "h.toml:5: routes[0].jitter: `10` is not a share"),
        ("[[routes]]\nttl = \"1s\"".into(), "h.toml:3: routes[0].path: is missing"),
        ("[routes]\npath = \"/a\"".into(), "h.toml:3: routes: a list is expected here"),
        ("[defaults]\npath = \"/a\"".into(), "h.toml:4: defaults.path: this cannot have a default"),
        ("[defaults]\nttl = 1".into(), "h.toml:4: defaults.ttl: a duration needs a unit"),
        (
            "[upstreams.b]\nurl = \"localhost:3000\"".into(),
            "h.toml:4: upstreams.b.url: the URL needs a scheme; write \"http://localhost:3000\"",
        ),
        (
            "[server]\nlisten = 80".into(),
            "h.toml:4: server.listen: `80` is not an IP address and port; write \"127.0.0.1:80\"",
        ),
        ("[memory]\nmax_size = 256".into(), "h.toml:4: memory.max_size: a size needs a unit"),
        ("[defaults]\nttl = \"1s\"".into(), "h.toml:4: defaults.ttl: applies to routes"),
        ("[redis]".into(), "h.toml:3: redis: add url"),
        ("ttl = ".into(), "h.toml:3: not valid TOML"),
    ] {
        let message = parse(&format!("{UPSTREAM}{rest}")).unwrap_err();
        assert!(message.starts_with(expected), "{message}");
    }
}

#[test]
fn passwords_stay_out_of_messages() {
    for rest in [
        "[redis]\nurl = \"reddis://u:hunter2@h\"",
        "[redis]\nurl = \"redis://h\"\n[upstreams]\nb = \"http://u:hunter2@h\"",
        "[upstreams.b]\nurl = \"http://u:hunter2/x@h\"",
        "[upstreams.b]\nurl = \"http://u:hunter2@h\"",
    ] {
        assert!(!parse(&format!("{UPSTREAM}{rest}")).unwrap_err().contains("hunter2"));
    }
}

#[test]
fn variables_expand_inside_strings() {
    assert_eq!(route("ttl = \"1m ${TTL}\"").rules.ttl, Some(Duration::from_secs(67)));
    assert_eq!(route("ttl = \"${NOPE:-9s}\"").rules.ttl, Some(Duration::from_secs(9)));
}

#[test]
fn defaults_reach_routes_but_not_unmatched_requests() {
    let text = format!(
        "\u{feff}{UPSTREAM}[defaults]\nttl = \"5s\"\nidentity = [\"header:X-Who\"]\n\
         [[routes]]\npath = \"/a\"\n[[routes]]\npath = \"/b\"\nttl = \"6s\""
    );
    let routes = parse(&text.replace('\n', "\r\n")).unwrap().routes;
    let route = |path| &routes.all[routes.find("h", path).unwrap()];
    assert_eq!(route("/a").rules.ttl, Some(Duration::from_secs(5)));
    assert_eq!(route("/b").rules.ttl, Some(Duration::from_secs(6)));
    assert_eq!(route("/c").rules.ttl, None);
    assert_eq!(route("/c").identity.fields.len(), 1);
}

#[test]
fn lifetimes_are_not_in_the_fingerprint_but_sharing_is() {
    let fingerprint = |keys| route(keys).fingerprint;
    assert_eq!(fingerprint("ttl = \"1s\""), fingerprint("ttl = \"2s\""));
    assert_ne!(fingerprint("ttl = \"1s\""), fingerprint(""));
    assert_ne!(fingerprint("identity = [\"header:A\"]"), fingerprint(""));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn durations_read_as_people_type_them(
        minutes in 0u64..500,
        seconds in 0u64..500,
        minute in " ?(m|min|MIN|minutes|Minutes),? ",
        second in " ?(s|S|sec|secs|seconds)",
    ) {
        let typed = format!("{minutes}{minute}{seconds}{second}");
        prop_assert_eq!(typed.parse(), Ok(ConfigDuration::seconds(minutes * 60 + seconds)));
    }

    #[test]
    fn any_value_is_accepted_or_placed(key in "ttl|path|host|jitter|max_object_size", value in "[ -&(-~é]{0,12}") {
        let path = if key == "path" { "" } else { "path = '/'" };
        if let Err(message) = parse(&format!("{UPSTREAM}[[routes]]\n{key} = '{value}'\n{path}")) {
            prop_assert!(message.starts_with(&format!("h.toml:4: routes[0].{key}: ")), "{}", message);
        }
    }
}

#[test]
fn guards_and_parts_that_cannot_work_are_refused() {
    let filter = "[filters.f]\nsource = '/ids'";
    let exists = "exists = { filter = 'f', key = '{id}' }";
    for (keys, expected) in [
        ("params.id = { min = 1 }".into(), "routes[0].params: id: `min` and `max` are for numbers"),
        (
            "params.id = { type = 'int', one_of = ['a'] }".into(),
            "`a` in `one_of` is not an integer",
        ),
        ("params.id.pattern = 'a)|(b'".into(), "params.id.pattern: not a regular expression"),
        ("rate_limit.misses = 100".into(), "write it like \"100/s\""),
        (exists.into(), "h.toml:5: routes[0].exists.filter: there is no [filters.f]"),
        (format!("{}\n{filter}", exists.replace("{id}", "{idd}")), "did you mean `id`?"),
        (filter.into(), "h.toml:5: filters.f: no route uses it"),
        (format!("{exists}\n[filters.f]"), "give one of source"),
        (
            format!("{exists}\n[filters.f]\nfile = 'absent'"),
            "filters.f.file: absent cannot be read",
        ),
        (format!("{exists}\n{filter}\ncapacity = 100000000"), "filters.f.capacity"),
        (
            format!(
                "{exists}\n[[routes]]\npath = '/b/{{id}}'\nparams.id.type = 'int'\n{exists}\n{filter}"
            ),
            "read its ids differently",
        ),
        (
            "compose.x.path = '/b/{y.id}'\ncompose.y.path = '/b/{x.id}'".into(),
            "h.toml:5: routes[0].compose.x.path: a cycle keeps `x`, `y`",
        ),
        (
            "compose.album.path = '/b/{albm.id}'".into(),
            "there is no part `albm`; did you mean `album`?",
        ),
        ("compose.x.path = '/b/{other}'".into(), "has no parameter `other`"),
        ("compose.x.path = '/a/{id}'".into(), "a composed route itself"),
        ("compose.x.path = 'http://b/'".into(), "a part is a path"),
        (
            "compose.x.path = '/b'\nttl = '1s'".into(),
            "h.toml:6: routes[0].ttl: a composed route takes only",
        ),
    ] {
        let keys: String = keys;
        let message =
            parse(&format!("{UPSTREAM}[[routes]]\npath = '/a/{{id}}'\n{keys}")).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

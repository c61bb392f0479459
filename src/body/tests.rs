use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::pattern::Template;

const JSON: &str = "content-type: application/json";
const FORM: &str = "content-type: application/x-www-form-urlencoded; charset=utf-8";

fn template(hole: &str) -> Template {
    format!("{{{hole}}}").parse().unwrap()
}

fn in_reply(hole: &str, body: &str) -> Option<String> {
    let reading = BodyReading::of_reply(&fields::parse(JSON), template(hole).queries()).unwrap();
    let read = reading.read_here(body.as_bytes(), &Memory::new(0));
    read.found.get(hole).map(|values| values.join(" "))
}

#[test]
fn each_value_has_one_text() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let many = json!(Vec::from_iter(0..5000)).to_string();
    let repeated = json!(vec![7; 50_000]).to_string();
    for (hole, body, expected) in [
        ("reply[*].id", r#"[{"id":7},{"id":7.0},{"id":"7"},{"id":0.7e1}]"#, Some("7")),
        ("reply.id", r#"{"id":"007"}"#, Some("007 7")),
        ("reply.id", r#"{"\u0069d":[1,null,true]}"#, Some(" 1 true")),
        ("reply.id", "\u{feff}{\"id\":18446744073709551615}\r\n", Some("18446744073709551615")),
        ("reply", "7", Some("7")),
        ("reply[?@.kind == 'a'].id", r#"[{"id":1,"kind":"a"},{"id":2}]"#, Some("1")),
        ("reply[-2].id", r#"[{"id":1},{"id":2},5]"#, Some("2")),
        ("reply.id", r#"{"id":null}"#, Some("")),
        ("reply.id", "{}", Some("")),
        ("reply[*]", &repeated, Some("7")),
        ("reply.id", r#"{"id":{"a":1}}"#, None),
        ("reply.id", r#"{"id":1,"id":2}"#, Some("1 2")),
        ("reply['id']", r#"{"id":1,"id":2}"#, None),
        ("reply.id", r#"{"id":18446744073709551616}"#, None),
        ("reply.id", r#"{"id":9007199254740991.0}"#, None),
        ("reply.id", r#"{"id":1} {"id":2}"#, None),
        ("reply.id", "", None),
        ("reply.id", &deep, None),
        ("reply[*]", &many, None),
    ] {
        assert_eq!(in_reply(hole, body).as_deref(), expected, "{hole} in {body:.60}");
    }
}

#[test]
fn fields_are_the_names_of_leaves() {
    for (headers, body, expected) in [
        (JSON, r#"{"a":{"b":1,"c":{}},"d":[{"e":null},2],"f":[]}"#, Some("a.b,a.c,d,d.e,f")),
        (JSON, "{}", Some("")),
        (JSON, "{", None),
        (JSON, r#"{"post":1,"Post":3}"#, None),
        (FORM, "not a form", None),
        (FORM, "b%5Bc%5D=1&a+b=2&_method=PUT&b[c]=3", Some("_method,a b,b[c]")),
        (FORM, r#"{"a":"&b=1"}"#, None),
    ] {
        let reading = BodyReading::of_sent(&fields::parse(headers), std::iter::empty()).unwrap();
        let fields = reading.read_here(body.as_bytes(), &Memory::new(0)).fields;
        assert_eq!(fields.map(|names| Vec::from_iter(names).join(",")).as_deref(), expected);
    }
}

#[test]
fn a_large_document_needs_room_and_gives_it_back() {
    let memory = Memory::new(0);
    let body = json!(vec![json!({ "id": 7 }); 10_000]).to_string();
    let mut budget = Budget::new(&memory);
    json::read(body.as_bytes(), &mut budget).unwrap();
    assert!(memory.charged() > 10_000 * 600);
    drop(budget);
    assert_eq!(memory.charged(), 0);
    let _all = memory.charge(32 << 20);
    assert!(json::read(body.as_bytes(), &mut Budget::new(&memory)).is_none());
}

fn any_document() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![Just(Value::Null), (0..9).prop_map(Value::from), "[xy]".prop_map(Value::from)];
    leaf.prop_recursive(4, 40, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("a|b|id", inner, 0..4).prop_map(|members| json!(members)),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_scan_selects_what_the_jsonpath_crate_does(
        document in any_document(),
        holes in r"(\{reply(\.a|\.\.b|\[\*\]|\.\*|\.\.\*|\.\.\[\*\]|\.id|\.\.id){1,3}\}){1,3}",
    ) {
        let template: Template = holes.parse().unwrap();
        let reading = BodyReading::of_reply(&fields::parse(JSON), template.queries()).unwrap();
        let memory = Memory::new(0);
        prop_assert!(Scan::new(&reading.queries, &memory).is_some());
        let scanned = reading.read_plain(document.to_string().as_bytes(), &memory);
        prop_assert_eq!(scanned, reading.read_document(&document));
    }
}

//! Spans go out over OTLP, within the caller's trace.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;

use crate::lab::{Lab, Origin, get, ok};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn a_trace_runs_from_the_client_to_the_origin_and_a_waiter_links_to_the_fetch() {
    let receiver = Origin::start();
    receiver.on("/v1/traces", ok(""));
    let config =
        format!("telemetry.otlp_endpoint = '{}'\nserver.access_log = 'json'", receiver.url());
    let mut lab = Lab::builder().without_redis().config(&config).start().await;
    let gate = lab.origin.hold("/menu", ok("soup").max_age(60));
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331");
    let leader = get("/menu?q=sesame").header("traceparent", &format!("00-{trace}-{parent}-01"));
    let leader = lab.first().spawn(leader);
    gate.reached().await;
    let waiter = lab.first().spawn_get("/menu?q=sesame");
    lab.first().until_waiting(2).await;
    gate.open();
    leader.await.expect_stored();
    waiter.await.expect_collapsed();
    lab.nodes[0].terminate().await;

    let mut spans: Vec<Span> = Vec::new();
    for call in receiver.calls() {
        assert!(!String::from_utf8_lossy(&call.body).contains("sesame"));
        let export = ExportTraceServiceRequest::decode(&call.body[..]).unwrap();
        spans.extend(
            export.resource_spans.into_iter().flat_map(|it| it.scope_spans).flat_map(|it| it.spans),
        );
    }
    let named = |name: &str| spans.iter().find(|span| span.name == name).unwrap();
    let request = spans.iter().find(|span| hex(&span.parent_span_id) == parent).unwrap();
    assert_eq!((request.name.as_str(), hex(&request.trace_id)), ("GET unmatched", trace.into()));
    for (child, parent) in
        [("flight", request), ("fetch", named("flight")), ("origin", named("fetch"))]
    {
        assert_eq!(named(child).parent_span_id, parent.span_id, "{child}");
    }
    let sent = format!("00-{trace}-{}-01", hex(&named("origin").span_id));
    assert_eq!(lab.origin.last_call().header("traceparent").unwrap(), sent);
    let waiter = spans.iter().find(|span| !span.links.is_empty()).unwrap();
    assert_eq!(waiter.links[0].span_id, named("flight").span_id);
    assert!(lab.first().log().contains(&format!(r#""trace_id":"{}""#, hex(&waiter.trace_id))));
}

//! At the debug level, the log times each phase of a request.

use crate::lab::{Lab, herdgate, ok, until};

#[tokio::test]
async fn a_miss_has_a_span_for_each_phase_and_none_holds_the_url() {
    let mut lab = Lab::builder().nodes(1).catch_all("ttl = '1m'").start().await;
    let mut verbose = herdgate();
    verbose.env("HERDGATE_LOG", "herdgate=debug");
    lab.add_node_running(verbose, "").await;
    lab.origin.on("/menu", ok("soup"));
    lab.first().get("/menu?quiet").await.expect_stored();
    lab.last().get("/menu?q=sesame").await.expect_stored();

    let request = r#"request{otel.kind="server" method=GET route="/{*rest}"}"#;
    for inner in
        ["", ":flight{mode=Shared}", ":flight{mode=Shared}:lock", ":flight{mode=Shared}:fetch"]
    {
        let line = format!("{request}{inner}: close");
        until(&line, async || lab.last().log().contains(&line)).await;
    }
    assert!(!lab.last().log().contains("sesame") && !lab.first().log().contains("flight"));
}

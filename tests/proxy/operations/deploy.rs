//! The examples in `deploy/` fit this version.

use regex_lite::Regex;
use tempfile::TempDir;

use crate::lab::{Database, Engine, Lab, get, herdgate, ok, request};

const ALERTS: &str = include_str!("../../../deploy/alerts.yml");
const GRAFANA: &str = include_str!("../../../deploy/grafana.json");
const KUBERNETES: &str = include_str!("../../../deploy/kubernetes.yaml");

#[tokio::test]
async fn every_metric_that_grafana_and_the_alerts_name_exists() {
    let database = Database::start(Engine::Postgres).await;
    database.sql("CREATE TABLE sessions (token text)");
    let lab = Lab::builder()
        .nodes(1)
        .config(&format!("databases.main.url = '{}'", database.url()))
        .catch_all("params.n.type = 'int'\nverify = 0.01")
        .start_ready()
        .await;
    // Some series appear only with their first event.
    lab.origin.on("/uncached", ok("no freshness"));
    lab.first().get("/uncached").await.expect_status(200);
    lab.first().get("/refused?n=x").await.expect_status(400);
    database.sql("INSERT INTO sessions VALUES ('a')");
    lab.first().send(request("POST", "/uncached")).await.expect_confirmed_write();
    let metrics = lab.first().admin(get("/metrics")).await.text();

    serde_json::from_str::<serde_json::Value>(GRAFANA).unwrap();
    let series = Regex::new(r#"(herdgate_\w+)(?:\{(\w+="\w+")\})?"#).unwrap();
    for file in [ALERTS, GRAFANA] {
        assert!(series.is_match(file));
        for named in series.captures_iter(file) {
            let label = named.get(2).map_or("", |label| label.as_str());
            let is_sample = |line: &str| {
                line.split(['{', ' ']).next() == Some(&named[1]) && line.contains(label)
            };
            assert!(metrics.lines().any(is_sample), "{} is not in\n{metrics}", &named[0]);
        }
    }
}

#[test]
fn the_kubernetes_configuration_passes_check() {
    let (_, from_config) = KUBERNETES.split_once("herdgate.toml: |").unwrap();
    let (config, _) = from_config.split_once("\n---").unwrap();
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("herdgate.toml");
    std::fs::write(&file, config).unwrap();
    let output = herdgate()
        .arg("check")
        .arg(file)
        .env("HERDGATE_ADMIN_TOKEN", "open-sesame")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

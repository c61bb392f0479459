//! What a service manager needs: variables, a JSON log, and a reload that can fail.

use serde_json::Value;

use crate::lab::{Origin, Process, get, herdgate, ok};

async fn address_in_log(process: &mut Process) -> String {
    let line = process.line_with("listening").await.unwrap();
    line.split_whitespace().find_map(|word| word.strip_prefix("proxy=")).unwrap().into()
}

#[tokio::test]
async fn it_starts_from_variables_alone() {
    let origin = Origin::start();
    origin.on("/*", ok("soup"));
    let mut command = herdgate();
    command.arg("serve").env("HERDGATE_UPSTREAM", origin.url()).env("HERDGATE_TTL", "1m");
    command.env("HERDGATE_LISTEN", "127.0.0.1:0").env("HERDGATE_ADMIN_LISTEN", "127.0.0.1:0");
    command.env("HERDGATE_CONFIG", "/not/mounted.toml").env("HERDGATE_REDIS", "");
    let mut process = Process::spawn("herdgate", &mut command).unwrap();
    get("/a").send(address_in_log(&mut process).await.parse().unwrap()).await.expect_stored();
}

#[tokio::test]
async fn a_variable_that_the_file_uses_is_the_files_own_and_the_log_can_be_json() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let config = "server = { listen = '127.0.0.1:${HERDGATE_LISTEN}', log_format = 'JSON' }
        admin.listen = '127.0.0.1:0'\nupstreams.a.url = 'http://${HERDGATE_UPSTREAM}'";
    std::fs::write(&file, config).unwrap();
    let mut command = herdgate();
    command.arg("serve").env("HERDGATE_CONFIG", file.path());
    command.env("HERDGATE_LISTEN", "0").env("HERDGATE_UPSTREAM", "127.0.0.1:1");
    let mut process = Process::spawn("herdgate", &mut command).unwrap();
    let line: Value = process.line_with("listening").await.unwrap().parse().unwrap();
    assert_eq!((line["level"].as_str(), line["proxy"].is_string()), (Some("INFO"), true));
}

#[tokio::test]
async fn reload_fails_for_a_valid_file_that_takes_a_restart() {
    let lab = crate::lab::Lab::builder().without_redis().start().await;
    assert_eq!(lab.first().command(&["reload"]).await.trim(), "reloaded");
    lab.first().edit("server.threads = 7");
    let admin = format!("http://{}", lab.first().admin_address());
    let output = herdgate().args(["reload", "--admin", &admin]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("takes a restart"));
}

#[tokio::test]
async fn reload_prefers_the_address_that_it_is_given_to_that_in_the_file() {
    let (lab, other) = (crate::lab::Lab::builder().without_redis().start().await, Origin::start());
    let file = tempfile::NamedTempFile::new().unwrap();
    let config =
        format!("admin.listen = '{}'\nupstreams.api.url = '{}'", other.address(), other.url());
    std::fs::write(&file, config).unwrap();
    lab.first().command(&["reload", "--config", file.path().to_str().unwrap()]).await;
    other.expect_calls(0);
}

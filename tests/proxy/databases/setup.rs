//! Logins, TLS, and what `check`, `init` and the log say when something is missing.

use tempfile::NamedTempFile;

use super::{SHOP, Shop};
use crate::lab::{Authority, ClosedPort, Database, Engine, Lab, herdgate, real_mysql};

on_each_engine!(
    each_missing_right_and_setting_is_named_with_its_mend,
    tls_is_checked_as_far_as_the_url_asks,
);

/// Whether `check` passes, and all that it prints.
fn check_file(text: &str) -> (bool, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let output = herdgate().arg("check").arg(file.path()).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!printed.contains("hunter"), "{printed}");
    (output.status.success(), printed)
}

fn check(url: &str, keys: &str) -> (bool, String) {
    check_file(&format!(
        "upstreams.api.url = 'http://127.0.0.1:1'\n[databases.main]\nurl = '{url}'\n{keys}"
    ))
}

#[track_caller]
fn expect_followable(url: &str) {
    let (passes, printed) = check(url, "");
    assert!(passes && !printed.contains("warning"), "{url}: {printed}");
}

#[track_caller]
fn expect_refused(url: &str, cause: &str) -> String {
    let (passes, printed) = check(url, "");
    assert!(!passes && printed.contains(cause), "{url}: {printed}");
    printed
}

async fn each_missing_right_and_setting_is_named_with_its_mend(engine: Engine) {
    let (off, setting, create) = match engine {
        Engine::Postgres => (
            "wal_level=replica",
            "SET wal_level = logical",
            "CREATE USER cache PASSWORD 'hunter/2';
            DO $$ BEGIN EXECUTE (SELECT 'REVOKE EXECUTE ON FUNCTION ' || string_agg(oid::regprocedure::text, ', ') || ' FROM PUBLIC'
                FROM pg_proc WHERE proname = 'pg_logical_emit_message'); END $$",
        ),
        Engine::MySql => (
            "skip-log-bin",
            "put log_bin",
            "CREATE USER cache@'127.0.0.1' IDENTIFIED BY 'hunter/2'; GRANT SELECT ON shop.* TO cache@'127.0.0.1'",
        ),
    };
    let mut database = Database::start_with(engine, &[off], None).await;
    database.sql(SHOP);
    database.sql(create);
    expect_refused(&database.url(), setting);
    database.restart_with(&[]).await;
    if engine == Engine::Postgres {
        database.add_host_rules("host all cache 127.0.0.1/32 scram-sha-256").await;
    }
    expect_refused(&database.url_for("cache:hunter3"), "password");
    expect_refused(&database.url().replace("shop", "shoe"), "the database's name");

    let url = database.url_for("cache:hunter%2F2");
    let mends = expect_refused(&url, "run: ");
    let mut shop =
        Shop::on(database, Lab::builder().nodes(0), &format!("databases.main.url = '{url}'")).await;
    shop.lab.add_node("").await;
    for (_, mend) in mends.lines().filter_map(|line| line.split_once("run: ")) {
        shop.lab.first().until_warned(mend.split(['"', '\'']).next().unwrap()).await;
        shop.database.sql(mend);
    }
    expect_followable(&url);
    // Those rights are enough to see the foreign keys too.
    let urls = ["/albums/1", "/albums/3", "/tracks/7"];
    assert_eq!(shop.purged_by("DELETE FROM albums WHERE id = 3", &urls).await, urls[1..]);
    let node = shop.lab.first();
    assert!(!format!("{}{}", node.log(), node.status().await).contains("hunter"));
    assert!(!shop.lab.redis().contains("hunter").await);

    let (passes, printed) = check(
        &url,
        "ignore = ['session']\ninvalidates = { album = [], 'tracks nme' = ['{row.albm}'] }",
    );
    assert!(passes);
    for name in ["sessions", "albums", "name", "album"] {
        assert!(printed.contains(&format!("did you mean `{name}`?")), "{printed}");
    }
    let (_, printed) = check(&url, "ignore = ['tr*']\ninvalidates.tracks = []");
    assert!(printed.contains("`ignore` takes in `tracks`"), "{printed}");
    let socket = shop.database.socket();
    expect_followable(&format!("{}?host={}", shop.database.url(), socket.display()));
}

async fn tls_is_checked_as_far_as_the_url_asks(engine: Engine) {
    let authority = Authority::generate();
    let stranger = Authority::generate();
    let mut database = Database::start_with(engine, &[], Some(&authority)).await;
    database.sql(SHOP);
    match engine {
        Engine::Postgres => {
            database.sql(
                "CREATE USER cache REPLICATION PASSWORD 'hunter2'; CREATE USER localhost REPLICATION PASSWORD 'hunter2';
                CREATE USER plain REPLICATION PASSWORD 'hunter2';
                SET password_encryption = md5; CREATE USER old REPLICATION PASSWORD 'hunter2'",
            );
            let rules = "hostssl all cache all scram-sha-256
                hostssl all localhost all scram-sha-256 clientcert=verify-ca
                host all cache,localhost all reject
                host all old all md5
                host all plain all password";
            database.add_host_rules(rules).await;
        }
        Engine::MySql => {
            for (user, proof) in [("cache", "SSL"), ("localhost", "X509")] {
                let account = format!("'{user}'@'127.0.0.1'");
                database.sql(&format!("CREATE USER {account} IDENTIFIED BY 'hunter2' REQUIRE {proof}; GRANT ALL ON *.* TO {account}"));
            }
        }
    }
    let url = database.url_for("cache:hunter2");
    let [ca, cert, key] =
        ["ca", "cert", "key"].map(|name| authority.file(name).display().to_string());

    expect_followable(&url);
    expect_followable(&format!("{url}?sslmode=require"));
    expect_followable(&format!("{url}?ssl-mode=VERIFY_CA&ssl-ca={ca}"));
    expect_refused(&format!("{url}?sslmode=disable"), "mend");
    expect_refused(&format!("{url}?sslmode=verify-full"), "TLS");
    expect_refused(&format!("{url}?sslrootcert={}", stranger.file("ca").display()), "TLS");
    // The certificate names 127.0.0.1, and not this spelling of it.
    let by_other_name = url.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    expect_refused(&format!("{by_other_name}?sslmode=verify-full&sslrootcert={ca}"), "TLS");

    let with_certificate = database.url_for("localhost:hunter2");
    expect_refused(&format!("{with_certificate}?sslmode=require"), "mend");
    expect_followable(&format!("{with_certificate}?sslmode=require&sslcert={cert}&sslkey={key}"));
    if engine == Engine::Postgres {
        expect_followable(&format!("{by_other_name}?sslmode=verify-ca&sslrootcert={ca}"));
        expect_followable(&format!("{url}?sslmode=require&channel_binding=require"));
        expect_followable(&database.url_for("old:hunter2"));
        expect_followable(&database.url_for("plain:hunter2"));
        expect_refused(
            &format!("{}?channel_binding=require", database.url_for("plain:hunter2")),
            "channel_binding",
        );
    } else if real_mysql().is_none() {
        database.sql("INSTALL SONAME 'auth_ed25519'; CREATE USER new@'127.0.0.1' IDENTIFIED VIA ed25519 USING PASSWORD('hunter2'); GRANT ALL ON *.* TO new@'127.0.0.1'");
        expect_followable(&database.url_for("new:hunter2"));
    }

    let config = format!("databases.main.url = '{url}?sslmode=verify-full&sslrootcert={ca}'");
    let shop = Shop::on(database, Lab::builder(), &config).await;
    assert_eq!(
        shop.purged_by("UPDATE albums SET title = 'uno' WHERE id = 1", &["/albums/1", "/albums/2"])
            .await,
        ["/albums/1"]
    );
}

#[test]
fn init_writes_a_file_that_check_passes_while_the_database_is_away() {
    let nowhere = ClosedPort::reserve();
    let url = format!("mysql://cache:hunter2@{}/shop", nowhere.address());
    let init = |url: &str| {
        herdgate()
            .args(["init", "--upstream", "http://127.0.0.1:1", "--database", url])
            .output()
            .unwrap()
    };

    let text = String::from_utf8(init(&url).stdout).unwrap();
    assert_eq!(
        text.parse::<toml::Table>().unwrap()["databases"]["main"]["url"].as_str(),
        Some(url.as_str())
    );
    let (passes, printed) = check_file(&text);
    assert!(passes && printed.contains("was not checked"), "{printed}");

    let refused = init("sqlite://cache:hunter2@host/shop");
    let printed = String::from_utf8(refused.stderr).unwrap();
    assert!(
        !refused.status.success() && printed.contains("PostgreSQL") && !printed.contains("hunter")
    );
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    for (keys, cause) in [
        ("invalidates.albums = ['album:{id}']", "write it like `{row.id}`"),
        ("invalidates.'albums title plays' = []", "\"issues subject, notes\""),
        ("invalidates.'albums, tracks' = []", "is not a table"),
        ("invalidates.public.albums = []", "a name with a dot goes in quotes"),
    ] {
        let (passes, printed) = check("postgres://cache@127.0.0.1:1/shop", keys);
        assert!(!passes && printed.contains(cause), "{printed}");
    }
}

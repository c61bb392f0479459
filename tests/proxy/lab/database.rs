//! A real PostgreSQL, MariaDB or MySQL server with its log on, and a database `shop` in it.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::{Authority, Process, ports, until};

/// PostgreSQL refuses to run as root. This is `nobody`.
const UNPRIVILEGED: u32 = 65534;

const END_OF_ANSWER: &str = "end of the answer";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Postgres,
    /// MariaDB, or the MySQL whose `bin` folder is in `HERDGATE_TEST_MYSQL`.
    MySql,
}

pub struct Database {
    pub engine: Engine,
    port: u16,
    settings: Vec<String>,
    process: Option<Process>,
    session: Sql,
    home: TempDir,
}

/// A session of the server's own client, as its administrator. It connects again when it must.
#[derive(Clone)]
pub struct Sql {
    engine: Engine,
    port: u16,
    client: Arc<Mutex<Option<Client>>>,
}

type Client = (Child, BufReader<ChildStdout>);

pub fn real_mysql() -> Option<PathBuf> {
    std::env::var_os("HERDGATE_TEST_MYSQL").map(PathBuf::from)
}

/// Debian keeps the servers' programs off a user's `PATH`.
fn program(name: &str) -> Command {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin")).max();
    let folders = real_mysql().into_iter().chain(newest).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|path| path.exists());
    Command::new(found.unwrap_or(name.into()))
}

impl Database {
    pub async fn start(engine: Engine) -> Self {
        Self::start_with(engine, &[], None).await
    }

    /// Each setting is `name=value`.
    pub async fn start_with(engine: Engine, settings: &[&str], tls: Option<&Authority>) -> Self {
        let port = ports::stable_address().port();
        let home = TempDir::new().unwrap();
        let mut database = Self {
            engine,
            port,
            settings: settings.iter().map(|&setting| setting.into()).collect(),
            process: None,
            session: Sql::new(engine, port),
            home,
        };
        database.hand_over(database.home.path());
        if let Some(authority) = tls {
            database.use_tls(authority);
        }
        let mut initialize = database.initializer();
        let output = tokio::task::spawn_blocking(move || initialize.output()).await.unwrap();
        let output = output.expect("a database server is missing: `scripts/test` installs them");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        database.run().await;
        database
    }

    fn use_tls(&mut self, authority: &Authority) {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| {
            let copy = self.home.path().join(name);
            std::fs::copy(authority.file(name), &copy).unwrap();
            std::fs::set_permissions(&copy, PermissionsExt::from_mode(0o600)).unwrap();
            self.hand_over(&copy);
            copy.display().to_string()
        });
        self.settings.extend(match self.engine {
            Engine::Postgres => vec![
                "ssl=on".into(),
                format!("ssl_ca_file={ca}"),
                format!("ssl_cert_file={cert}"),
                format!("ssl_key_file={key}"),
            ],
            Engine::MySql => {
                vec![format!("ssl-ca={ca}"), format!("ssl-cert={cert}"), format!("ssl-key={key}")]
            }
        });
    }

    fn hand_over(&self, path: &Path) {
        if geteuid().is_root() {
            std::os::unix::fs::chown(path, Some(UNPRIVILEGED), None).unwrap();
        }
    }

    fn server_program(&self, name: &str) -> Command {
        let mut command = program(name);
        if geteuid().is_root() {
            command.uid(UNPRIVILEGED).gid(UNPRIVILEGED);
        }
        command.current_dir(self.home.path()).env("TMPDIR", self.home.path()).env("LC_ALL", "C");
        command
    }

    fn data(&self) -> PathBuf {
        self.home.path().join("data")
    }

    fn mysql_program(&self, mariadb: &str) -> Command {
        let mut command =
            self.server_program(if real_mysql().is_some() { "mysqld" } else { mariadb });
        command.arg("--no-defaults").arg(format!("--datadir={}", self.data().display()));
        command.args(["--innodb-buffer-pool-size=32M", "--innodb-flush-log-at-trx-commit=2"]);
        if real_mysql().is_none() {
            command.arg("--innodb-log-file-size=8M");
        }
        command
    }

    fn initializer(&self) -> Command {
        if self.engine == Engine::Postgres {
            let mut command = self.server_program("initdb");
            command
                .args(["--no-sync", "--auth=trust", "--username=root", "--encoding=UTF8"])
                .arg(self.data());
            return command;
        }
        let mut command = self.mysql_program("mariadb-install-db");
        match real_mysql() {
            Some(_) => command.arg("--initialize-insecure"),
            None => command.args(["--auth-root-authentication-method=normal", "--skip-test-db"]),
        };
        command
    }

    fn server(&self) -> Command {
        let port = format!("port={}", self.port);
        let (mut command, usual) = match self.engine {
            Engine::Postgres => {
                let mut command = self.server_program("postgres");
                command.arg("-D").arg(self.data());
                (
                    command,
                    "listen_addresses=127.0.0.1 unix_socket_directories=. wal_level=logical fsync=off",
                )
            }
            Engine::MySql => (
                self.mysql_program("mariadbd"),
                "bind-address=127.0.0.1 socket=socket log-bin=log binlog-format=ROW server-id=1 sync-binlog=0 \
                 character-set-server=utf8mb4 loose-mysqlx=0",
            ),
        };
        let settings = usual
            .split_whitespace()
            .chain([port.as_str()])
            .chain(self.settings.iter().map(String::as_str));
        command.args(settings.map(|setting| format!("--{setting}")));
        command
    }

    async fn run(&mut self) {
        self.process = Some(Process::spawn("the database", &mut self.server()).unwrap());
        let (system, create) = match self.engine {
            Engine::Postgres => (
                "postgres",
                "SELECT 'CREATE DATABASE shop' WHERE NOT EXISTS (SELECT FROM pg_database WHERE datname = 'shop') \\gexec",
            ),
            Engine::MySql => ("mysql", "CREATE DATABASE IF NOT EXISTS shop"),
        };
        let session = self.session();
        until("the database to start", async || session.run_in(system, create).is_some()).await;
    }

    /// As in a crash.
    pub fn stop(&mut self) {
        let Some(mut process) = self.process.take() else { return };
        // Killing PostgreSQL's first process would leave its others running.
        if self.engine == Engine::Postgres {
            process.end_with(Signal::QUIT);
        }
    }

    pub async fn restart(&mut self) {
        self.stop();
        self.run().await;
        self.session = self.session();
    }

    pub async fn restart_with(&mut self, settings: &[&str]) {
        self.settings = settings.iter().map(|&setting| setting.into()).collect();
        self.restart().await;
    }

    /// For PostgreSQL: lines that go before those which trust everyone.
    pub async fn add_host_rules(&mut self, lines: &str) {
        let file = self.data().join("pg_hba.conf");
        std::fs::write(&file, format!("{lines}\n{}", std::fs::read_to_string(&file).unwrap()))
            .unwrap();
        self.restart().await;
    }

    pub fn url(&self) -> String {
        self.url_for("root")
    }

    /// `login` is `user` or `user:password`.
    pub fn url_for(&self, login: &str) -> String {
        let scheme = if self.engine == Engine::Postgres { "postgres" } else { "mysql" };
        format!("{scheme}://{login}@127.0.0.1:{}/shop", self.port)
    }

    /// The folder of PostgreSQL's socket, or MySQL's socket itself.
    pub fn socket(&self) -> PathBuf {
        if self.engine == Engine::Postgres { self.data() } else { self.data().join("socket") }
    }

    pub fn session(&self) -> Sql {
        Sql::new(self.engine, self.port)
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.session.run(statements)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Sql {
    fn new(engine: Engine, port: u16) -> Self {
        Self { engine, port, client: Arc::default() }
    }

    #[track_caller]
    pub fn run(&self, statements: &str) -> String {
        self.try_run(statements).unwrap_or_else(|| panic!("this has failed: {statements}"))
    }

    /// The rows, a line each. `None` after any error, which also ends the session.
    pub fn try_run(&self, statements: &str) -> Option<String> {
        self.run_in("shop", statements)
    }

    fn run_in(&self, database: &str, statements: &str) -> Option<String> {
        let mut client = self.client.lock();
        let (child, output) = client.get_or_insert_with(|| self.connect(database));
        let script = format!("{statements}\n;SELECT '{END_OF_ANSWER}';\n");
        let _ = child.stdin.as_mut().unwrap().write_all(script.as_bytes());
        let mut rows = Vec::new();
        for line in output.lines().map_while(Result::ok) {
            if line == END_OF_ANSWER {
                return Some(rows.join("\n"));
            }
            rows.push(line);
        }
        let (child, _) = client.take()?;
        eprint!("{}", String::from_utf8_lossy(&child.wait_with_output().unwrap().stderr));
        None
    }

    fn connect(&self, database: &str) -> Client {
        let (name, options) = match self.engine {
            Engine::Postgres => ("psql", "-XAtq --set=ON_ERROR_STOP=1 --username=root"),
            Engine::MySql => (
                if real_mysql().is_some() { "mysql" } else { "mariadb" },
                "--no-defaults --batch --unbuffered --skip-column-names --skip-reconnect --default-character-set=utf8mb4 --user=root",
            ),
        };
        let mut command = program(name);
        command.args(options.split(' ')).args([
            "--host=127.0.0.1",
            &format!("--port={}", self.port),
            database,
        ]);
        command.env("PGCLIENTENCODING", "UTF8").env("PGOPTIONS", "--client-min-messages=error");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        (child, output)
    }
}

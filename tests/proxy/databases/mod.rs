//! Following a database: real servers, changed straight by their own clients.

/// Makes a test for each engine out of each `async fn(Engine)`.
macro_rules! on_each_engine {
    ($($test:ident),* $(,)?) => {
        on_each_engine!(@ postgres, Postgres, $($test),*);
        on_each_engine!(@ mysql, MySql, $($test),*);
    };
    (@ $module:ident, $engine:ident, $($test:ident),*) => {
        mod $module {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                super::$test(crate::lab::Engine::$engine).await;
            }
        )*}
    };
}

mod commits;
mod history;
mod rules;
mod safety;
mod setup;

use crate::lab::{Builder, Call, Database, Engine, Lab, Node, ok, request, status, until};

const SHOP: &str = "
    CREATE TABLE albums (id int PRIMARY KEY, title text, plays int);
    CREATE TABLE tracks (id int PRIMARY KEY, album int, name text,
        FOREIGN KEY (album) REFERENCES albums (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE sessions (token text);
    CREATE TABLE settings (value int);
    INSERT INTO albums VALUES (1, 'one', 0), (2, 'two', 0), (3, 'three', 0);
    INSERT INTO tracks VALUES (7, 3, 'seven'), (8, 1, 'eight');
    INSERT INTO sessions VALUES ('a');
    INSERT INTO settings VALUES (0)";

/// Every `/KIND/ID` has the tag `KIND:ID`, and no write purges by a rule of its own.
const CONFIG: &str = "
    defaults = { ttl = '1h', invalidates = [] }
    routes = [{ path = '/{kind}/{id}', tags = ['{kind}:{id}'] }]
    [databases.main]
    ignore = ['sessions', 'albums.plays']
    invalidates = { albums = ['albums:{row.id}'], tracks = ['tracks:{row.id}', 'listing:{row.album}'] }
";

struct Shop {
    lab: Lab,
    database: Database,
}

impl Shop {
    async fn open(engine: Engine, lab: Builder, config: &str) -> Self {
        let database = Database::start(engine).await;
        database.sql(SHOP);
        Self::on(database, lab, config).await
    }

    /// `GET /albums/ID` gives the title, and `POST /sql/run` runs its body.
    async fn on(database: Database, lab: Builder, config: &str) -> Self {
        let url = format!("databases.main.url = '{}'", database.url());
        let lab = lab.config(CONFIG).config(&url).config(config).start_ready().await;
        let session = database.session();
        let run = move |sql: &str| session.try_run(sql).map_or(status(503), ok);
        let read = run.clone();
        lab.origin.on("/*", ok("anything"));
        lab.origin.on("/sql/run", move |call: &Call| run(str::from_utf8(&call.body).unwrap()));
        lab.origin.on("/albums/*", move |call: &Call| {
            read(&format!(
                "SELECT title FROM albums WHERE id = {}",
                &call.path()["/albums/".len()..]
            ))
        });
        Self { lab, database }
    }

    /// Which of `urls` the statements purge, when they are run straight in the database.
    async fn purged_by<'a>(&self, sql: &str, urls: &[&'a str]) -> Vec<&'a str> {
        self.warm(urls).await;
        self.database.sql(sql);
        self.missing(urls).await
    }

    async fn warm(&self, urls: &[&str]) {
        catch_up(self.lab.first()).await;
        for url in urls {
            self.lab.last().get_until(url, |response| response.says("hit")).await;
        }
    }

    async fn missing<'a>(&self, urls: &[&'a str]) -> Vec<&'a str> {
        catch_up(self.lab.first()).await;
        let mut missing = Vec::new();
        for &url in urls {
            if !self.lab.last().get(url).await.says("hit") {
                missing.push(url);
            }
        }
        missing
    }

    /// The index of the node that reads the log.
    async fn follower(&self) -> usize {
        catch_up(self.lab.first()).await;
        for (index, node) in self.lab.nodes.iter().enumerate() {
            if follows(node).await {
                return index;
            }
        }
        panic!("nobody follows");
    }
}

/// A confirmed write shows that all earlier commits have been purged.
async fn catch_up(node: &Node) {
    until("a write to be confirmed", async || {
        !node.send(request("POST", "/nothing/changes")).await.says("detail=purge-unconfirmed")
    })
    .await;
}

async fn follows(node: &Node) -> bool {
    node.metric("herdgate_database_following").await == 1
}

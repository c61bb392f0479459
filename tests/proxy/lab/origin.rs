//! The backend: it answers from the test's script and records what it was asked.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::net::TcpStream;

use super::{Call, Gate, Reply, ports, status};

/// A fixed reply, or a function of the call.
pub trait Script: Send + 'static {
    fn reply_to(&self, call: &Call) -> Reply;
}

impl Script for Reply {
    fn reply_to(&self, _: &Call) -> Reply {
        self.clone()
    }
}

impl<F: Fn(&Call) -> Reply + Send + 'static> Script for F {
    fn reply_to(&self, call: &Call) -> Reply {
        self(call)
    }
}

struct Rule {
    path: String,
    script: Box<dyn Script>,
    gate: Gate,
}

impl Rule {
    fn matches(&self, call: &Call) -> bool {
        match self.path.strip_suffix('*') {
            Some(prefix) => call.path().starts_with(prefix),
            None => call.path() == self.path,
        }
    }
}

#[derive(Clone)]
pub struct Origin {
    address: SocketAddr,
    rules: Arc<Mutex<Vec<Rule>>>,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Origin {
    pub fn start() -> Self {
        let listener = ports::listen();
        let origin = Self {
            address: listener.local_addr().unwrap(),
            rules: Arc::default(),
            calls: Arc::default(),
        };
        let acceptor = origin.clone();
        tokio::spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.unwrap();
                tokio::spawn(acceptor.clone().serve(stream));
            }
        });
        origin
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Answers later calls to `path`, which may end in `*`. The newest rule that matches wins.
    pub fn on(&self, path: &str, script: impl Script) {
        self.hold(path, script).open();
    }

    /// As [`Self::on`], but nothing is sent until the gate opens.
    pub fn hold(&self, path: &str, script: impl Script) -> Gate {
        let gate = Gate::default();
        self.rules.lock().push(Rule {
            path: path.to_owned(),
            script: Box::new(script),
            gate: gate.clone(),
        });
        gate
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    #[track_caller]
    pub fn last_call(&self) -> Call {
        self.calls.lock().last().expect("the origin was never called").clone()
    }

    #[track_caller]
    pub fn expect_calls(&self, expected: usize) {
        assert_eq!(self.calls.lock().len(), expected, "calls to the origin");
    }

    async fn serve(self, stream: TcpStream) -> io::Result<()> {
        stream.set_nodelay(true)?;
        // Closing then resets: `reset()` needs that, and it leaves no port in TIME_WAIT.
        stream.set_zero_linger()?;
        let mut stream = BufReader::new(stream);
        loop {
            let call = Call::read(&mut stream).await?;
            let with_body = call.method != "HEAD";
            let (gate, reply) = self.answer(call);
            if let Some(gate) = gate {
                gate.pass().await;
            }
            if !reply.send(stream.get_mut(), with_body).await? {
                return Ok(());
            }
        }
    }

    fn answer(&self, mut call: Call) -> (Option<Gate>, Reply) {
        let mut calls = self.calls.lock();
        call.number = calls.len() + 1;
        calls.push(call.clone());
        match self.rules.lock().iter().rfind(|rule| rule.matches(&call)) {
            Some(rule) => (Some(rule.gate.clone()), rule.script.reply_to(&call)),
            None => (None, status(501).body(format!("no script for {}", call.target))),
        }
    }
}

//! Runs commands and the real sync script on the databases of `fake_redis.lua`.

use mlua::{Function, Lua, Table};
use redis::{Cmd, Value};

/// The first `length` writes that a database has had.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Data {
    pub database: usize,
    pub length: usize,
}

pub struct FakeRedis {
    reset: Function,
    fork: Function,
    run: Function,
    _lua: Lua,
}

pub struct Executed {
    pub reply: Value,
    /// Channels and messages.
    pub published: Vec<(String, String)>,
}

impl FakeRedis {
    pub fn new() -> Self {
        let lua = Lua::new();
        let fake: Table = lua.load(include_str!("fake_redis.lua")).eval().unwrap();
        let [reset, fork, run] = ["reset", "fork", "run"].map(|name| fake.get(name).unwrap());
        Self { reset, fork, run, _lua: lua }
    }

    /// Frees all databases.
    pub fn reset(&self) {
        self.reset.call::<()>(()).unwrap();
    }

    /// A copy that can be written to.
    pub fn fork(&self, data: Data) -> Data {
        Data { database: self.fork.call((data.database, data.length)).unwrap(), ..data }
    }

    pub fn run(&self, data: &mut Data, time_ms: i64, command: &Cmd) -> Executed {
        let packed = mlua::BString::from(command.get_packed_command());
        let encoded: mlua::BString = self.run.call((data.database, time_ms, packed)).unwrap();
        let (reply, length, published) =
            redis::from_redis_value(decode(&mut encoded.as_slice())).unwrap();
        data.length = length;
        Executed { reply, published }
    }
}

pub fn error(text: &str) -> Value {
    redis::parse_redis_value(format!("-{text}\r\n").as_bytes()).unwrap()
}

/// In a debug build the crate's own parser would take most of the simulator's time.
fn decode(input: &mut &[u8]) -> Value {
    let end = input.iter().position(|byte| *byte == b'\r').unwrap();
    let (kind, line) = (input[0], str::from_utf8(&input[1..end]).unwrap());
    *input = &input[end + 2..];
    match (kind, line.parse::<usize>()) {
        (b'+', _) if line == "OK" => Value::Okay,
        (b'+', _) => Value::SimpleString(line.into()),
        (b':', _) => Value::Int(line.parse().unwrap()),
        (b'*', Ok(items)) => Value::Array((0..items).map(|_| decode(input)).collect()),
        (_, Ok(length)) => {
            let bytes = input[..length].to_vec();
            *input = &input[length + 2..];
            Value::BulkString(bytes)
        }
        (_, Err(_)) => Value::Nil,
    }
}

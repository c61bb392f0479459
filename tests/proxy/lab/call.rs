//! A request as the origin received it.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::TcpStream;

#[derive(Clone, Debug)]
pub struct Call {
    /// 1 for the origin's first call, whatever the path.
    pub number: usize,
    pub method: String,
    /// The path with its query.
    pub target: String,
    pub body: Vec<u8>,
    headers: Vec<(String, String)>,
}

impl Call {
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// Every line with this name, joined by commas.
    pub fn header(&self, name: &str) -> Option<String> {
        self.headers
            .iter()
            .filter(|(sent, _)| sent.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.clone())
            .reduce(|all, value| format!("{all}, {value}"))
    }

    /// With names in lower case.
    pub fn lines(&self) -> Vec<(String, String)> {
        self.headers.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect()
    }

    pub(super) async fn read(stream: &mut BufReader<TcpStream>) -> io::Result<Self> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(read_line(stream).await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 1024];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).expect("the proxy sent a malformed request");

        let mut call = Self {
            number: 0,
            method: parsed.method.unwrap().to_owned(),
            target: parsed.path.unwrap().to_owned(),
            body: Vec::new(),
            headers: parsed
                .headers
                .iter()
                .map(|line| (line.name.to_owned(), String::from_utf8_lossy(line.value).into()))
                .collect(),
        };
        if call.header("Transfer-Encoding").is_some() {
            call.body = read_chunks(stream).await?;
        } else if let Some(length) = call.header("Content-Length") {
            call.body = vec![0; length.parse().unwrap()];
            stream.read_exact(&mut call.body).await?;
        }
        Ok(call)
    }
}

async fn read_chunks(stream: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (_, size) = httparse::parse_chunk_size(&read_line(stream).await?).unwrap().unwrap();
        (&mut *stream).take(size).read_to_end(&mut body).await?;
        read_line(stream).await?;
        if size == 0 {
            return Ok(body);
        }
    }
}

async fn read_line(stream: &mut BufReader<TcpStream>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).await?;
    if line.ends_with(b"\n") { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

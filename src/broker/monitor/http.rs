//! Just enough HTTP for scrapers and probes: one GET or HEAD on each connection.
//!
//! A request's size, a connection's life and the number of connections are bounded. Each takes one
//! of the threads, which start with the broker. When all are busy, a new connection closes the
//! oldest, so stalled clients cannot keep anyone out.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status(&'static str);

impl Status {
    pub const OK: Status = Status("200 OK");
    const BAD_REQUEST: Status = Status("400 Bad Request");
    pub const NOT_FOUND: Status = Status("404 Not Found");
    const WRONG_METHOD: Status = Status("405 Method Not Allowed");
    const TOO_LARGE: Status = Status("431 Request Header Fields Too Large");
    pub const UNAVAILABLE: Status = Status("503 Service Unavailable");
}

pub struct Response {
    pub status: Status,
    pub content_type: &'static str,
    pub body: String,
}

impl Response {
    pub fn line(status: Status, text: &str) -> Response {
        Response { status, content_type: "text/plain; charset=utf-8", body: format!("{text}\n") }
    }
}

/// Answers each request with what `pages` makes of its path.
pub fn start(
    socket: TcpListener,
    threads: usize,
    pages: impl Fn(&str) -> Response + Clone + Send + 'static,
) -> io::Result<()> {
    let (hand_over, streams) = mpsc::sync_channel::<Arc<TcpStream>>(0);
    let streams = Arc::new(Mutex::new(streams));
    for _ in 0..threads {
        let (streams, pages) = (streams.clone(), pages.clone());
        let next = move || streams.lock().expect("no holder panics").recv().ok();
        // A client that leaves or stalls is its own concern.
        spawn(move || std::iter::from_fn(next).for_each(|stream| drop(serve(&stream, &pages))))?;
    }
    let mut open: VecDeque<Weak<TcpStream>> = VecDeque::new();
    let mut accept = move || -> io::Result<()> {
        let stream = Arc::new(socket.accept()?.0);
        open.retain(|stream| stream.strong_count() > 0);
        if open.len() == threads {
            let _ =
                open.pop_front().and_then(|it| it.upgrade()).map(|it| it.shutdown(Shutdown::Both));
        }
        open.push_back(Arc::downgrade(&stream));
        hand_over.send(stream).map_err(io::Error::other)
    };
    let accept_forever = move || {
        loop {
            if let Err(error) = accept() {
                tracing::debug!("cannot take a metrics connection: {error}");
                thread::sleep(Duration::from_millis(50));
            }
        }
    };
    spawn(accept_forever)
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("corelog-metrics".into()).spawn(work).map(drop)
}

fn serve(stream: &TcpStream, pages: impl Fn(&str) -> Response) -> io::Result<()> {
    let mut client = Timed { stream, deadline: Instant::now() + MAX_LIFE };
    let head = read_head(&mut client)?;
    let line = head.as_deref().map(|head| head.lines().next().unwrap_or_default());
    let words: Option<Vec<_>> = line.map(|line| line.split(' ').collect());
    let Response { status, content_type, body } = match words.as_deref() {
        None => Response::line(Status::TOO_LARGE, "the request exceeds 8KiB; send fewer headers"),
        Some(["GET" | "HEAD", target, "HTTP/1.0" | "HTTP/1.1"]) => {
            pages(target.split_once('?').map_or(target, |(path, _query)| path))
        }
        Some([_, _, "HTTP/1.0" | "HTTP/1.1"]) => {
            Response::line(Status::WRONG_METHOD, "this method is not served; use GET or HEAD")
        }
        Some(_) => Response::line(Status::BAD_REQUEST, "this is no request; use plain HTTP/1.1"),
    };
    let shown = if matches!(words.as_deref(), Some(["HEAD", ..])) { "" } else { &body };
    let response = format!(
        "HTTP/1.1 {}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nX-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n{shown}",
        status.0,
        body.len()
    );
    client.write_all(response.as_bytes())?;
    // Closing with input unread would reset the connection, and could lose the response.
    stream.shutdown(Shutdown::Write)?;
    io::copy(&mut client.take(8 * MAX_REQUEST_BYTES as u64), &mut io::sink()).map(drop)
}

/// The request up to its empty line, or `None` if that is too far.
fn read_head(client: &mut impl Read) -> io::Result<Option<String>> {
    let (mut head, mut len) = ([0; MAX_REQUEST_BYTES], 0);
    while len < head.len() {
        match client.read(&mut head[len..])? {
            0 => return Err(ErrorKind::UnexpectedEof.into()),
            read => len += read,
        }
        let text = String::from_utf8_lossy(&head[..len]);
        if text.contains("\n\r\n") || text.contains("\n\n") {
            return Ok(Some(text.into_owned()));
        }
    }
    Ok(None)
}

/// A stream with one deadline for all its reads and writes, so that a trickle cannot hold it.
struct Timed<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Timed<'_> {
    fn left(&self) -> io::Result<Duration> {
        self.deadline.checked_duration_since(Instant::now()).ok_or(ErrorKind::TimedOut.into())
    }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.left()?))?;
        self.stream.read(buffer)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.left()?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

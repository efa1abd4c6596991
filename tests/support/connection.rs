//! A blocking connection that sends exactly the requests, or the bytes, that a test gives it.

use std::io::{ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpStream};

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};

use super::TIMEOUT;

pub struct Connection {
    pub stream: TcpStream,
    last_correlation_id: i32,
    recorded: Option<Vec<Vec<u8>>>,
}

/// What it takes to read the reply to a request.
pub struct Pending<R> {
    pub correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        Self::try_open(address).expect("the broker accepts a connection")
    }

    pub fn try_open(address: SocketAddr) -> Option<Self> {
        TcpStream::connect(address).ok().map(Self::over)
    }

    pub fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self { stream, last_correlation_id: 0, recorded: None }
    }

    /// The frames that `act` encodes, whether it sends them or not.
    pub fn record(&mut self, act: impl FnOnce(&mut Self)) -> Vec<Vec<u8>> {
        self.recorded = Some(Vec::new());
        act(self);
        self.recorded.take().unwrap()
    }

    /// Sends a request, and waits for its reply.
    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    /// Like `call`, but `None` if the connection breaks.
    #[track_caller]
    pub fn try_call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let (frame, pending) = self.frame(version, request);
        self.stream.write_all(&frame).ok()?;
        Some(Self::decode(pending, self.try_read_frame().ok()?))
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        let (frame, pending) = self.frame(version, request);
        self.write(&frame);
        pending
    }

    /// Encodes a request with its length and header, without sending it.
    #[track_caller]
    pub fn frame<R: Request>(&mut self, version: i16, request: &R) -> (Vec<u8>, Pending<R>) {
        self.last_correlation_id += 1;
        let correlation_id = self.last_correlation_id;
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some("test".into()));
        let mut frame = vec![0; 4];
        header.encode(&mut frame, R::header_version(version)).unwrap();
        request.encode(&mut frame, version).unwrap();
        let length = frame.len() as i32 - 4;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        self.recorded.iter_mut().for_each(|all| all.push(frame.clone()));
        (frame, Pending { correlation_id, version, request: PhantomData })
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).expect("the broker takes the request");
    }

    /// Reads the next reply, which must be the one to `pending` and must decode exactly.
    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        Self::decode(pending, self.read_frame())
    }

    #[track_caller]
    fn decode<R: Request>(pending: Pending<R>, mut frame: Bytes) -> R::Response {
        let Pending { correlation_id, version, .. } = pending;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, correlation_id, "replies keep request order");
        let response = R::Response::decode(&mut frame, version).expect("the reply decodes");
        assert_eq!(frame.len(), 0, "bytes after the reply to API {} v{version}", R::KEY);
        response
    }

    /// The next reply, without its length.
    #[track_caller]
    pub fn read_frame(&mut self) -> Bytes {
        self.try_read_frame().expect("a whole reply arrives")
    }

    fn try_read_frame(&mut self) -> std::io::Result<Bytes> {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let mut frame = vec![0; u32::from_be_bytes(length) as usize];
        self.stream.read_exact(&mut frame)?;
        Ok(frame.into())
    }

    /// Whether anything, or the end of the stream, can be read right now.
    pub fn is_readable(&self) -> bool {
        self.stream.set_nonblocking(true).unwrap();
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_nonblocking(false).unwrap();
        !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Waits for the broker to close the connection. False if it replies, or does nothing.
    pub fn closes_without_reply(&mut self) -> bool {
        match self.stream.read(&mut [0]) {
            Ok(count) => count == 0,
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }
}

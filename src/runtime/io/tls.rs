//! TLS over a non-blocking socket.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice, Read, Write};

/// The most that one call takes from the socket. rustls would read 4 KiB at a time.
const READ_BYTES: usize = 64 << 10;
/// More than the headers and tags of that much.
const OVERHEAD: usize = 256;

thread_local! {
    static CIPHERTEXT: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

pub struct Session {
    pub(super) connection: rustls::Connection,
    /// Read from the socket, and held back until the caller has space for its plain text.
    undecrypted: Vec<u8>,
    /// Bytes of a send that are encrypted, and not reported as sent yet.
    taken: usize,
}

impl Session {
    pub fn new(connection: impl Into<rustls::Connection>) -> Box<Session> {
        Box::new(Session { connection: connection.into(), undecrypted: Vec::new(), taken: 0 })
    }

    /// As a read of the socket, which `read` does. If `into` gets full, more may be waiting here.
    pub(super) fn receive(
        &mut self,
        into: &mut [u8],
        read: impl FnOnce(&mut [u8]) -> io::Result<Option<usize>>,
    ) -> io::Result<Option<usize>> {
        let undecrypted = std::mem::take(&mut self.undecrypted);
        let (mut filled, mut has_ended) = self.decrypt(&undecrypted, into)?;
        if filled < into.len() && !has_ended {
            CIPHERTEXT.with_borrow_mut(|ciphertext| {
                let space = (into.len() - filled + OVERHEAD).min(READ_BYTES);
                if let Some(len) = read(&mut ciphertext[..space])? {
                    let (more, is_closed) =
                        self.decrypt(&ciphertext[..len], &mut into[filled..])?;
                    (filled, has_ended) = (filled + more, is_closed || len == 0);
                }
                Ok::<_, io::Error>(())
            })?;
        }
        Ok((filled > 0 || has_ended).then_some(filled))
    }

    /// Returns the bytes that it has filled, and whether the peer has said that it sends no more.
    fn decrypt(&mut self, mut ciphertext: &[u8], into: &mut [u8]) -> io::Result<(usize, bool)> {
        let mut filled = 0;
        while filled < into.len() {
            match self.connection.reader().read(&mut into[filled..]) {
                Ok(0) => return Ok((filled, true)),
                Ok(len) => filled += len,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if ciphertext.is_empty() => break,
                Err(_) => {
                    self.connection.read_tls(&mut ciphertext)?;
                    self.process()?;
                }
            }
        }
        self.undecrypted = ciphertext.to_vec();
        Ok((filled, false))
    }

    /// The error holds that of rustls.
    pub(super) fn process(&mut self) -> io::Result<()> {
        let state = self.connection.process_new_packets();
        state.map(drop).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    /// As a write to `socket`. After an error, the next call must start with the same bytes.
    pub(super) fn send(&mut self, slices: &[IoSlice], socket: &mut dyn Write) -> io::Result<usize> {
        if self.taken == 0 {
            self.flush(socket)?;
            self.taken = self.connection.writer().write_vectored(slices)?;
        }
        self.flush(socket).map(|()| std::mem::take(&mut self.taken))
    }

    pub(super) fn flush(&mut self, socket: &mut dyn Write) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(socket)?;
        }
        Ok(())
    }
}

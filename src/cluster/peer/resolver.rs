//! Looks up host names. A look-up blocks, so it runs on threads that start with the node.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::oneshot;

/// A name uses one thread at a time, so a name server that hangs on it delays no other name.
const THREADS: usize = 3;

type Waiting = HashMap<String, Vec<oneshot::Sender<io::Result<SocketAddr>>>>;

pub struct Resolver {
    names: mpsc::Sender<String>,
    waiting: Arc<Mutex<Waiting>>,
}

impl Resolver {
    pub fn start() -> io::Result<Resolver> {
        let (names, queue) = mpsc::channel::<String>();
        let (queue, waiting) = (Arc::new(Mutex::new(queue)), Arc::<Mutex<Waiting>>::default());
        for _ in 0..THREADS {
            let (queue, waiting) = (queue.clone(), waiting.clone());
            let next = move || queue.lock().expect("no holder panics").recv().ok();
            let serve = move || {
                while let Some(name) = next() {
                    let found = look_up(&name);
                    let callers = waiting.lock().expect("no holder panics").remove(&name);
                    for caller in callers.into_iter().flatten() {
                        let copy = |it: &io::Error| io::Error::new(it.kind(), it.to_string());
                        let _ = caller.send(found.as_ref().copied().map_err(copy));
                    }
                }
            };
            std::thread::Builder::new().name("corelog-resolve".into()).spawn(serve)?;
        }
        Ok(Resolver { names, waiting })
    }

    pub async fn resolve(&self, address: &str) -> io::Result<SocketAddr> {
        if let Ok(address) = address.parse() {
            return Ok(address);
        }
        let (reply, answer) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock().expect("no holder panics");
            if !waiting.contains_key(address) {
                self.names.send(address.into()).map_err(io::Error::other)?;
            }
            let callers = waiting.entry(address.into()).or_default();
            callers.retain(|caller| !caller.is_closed());
            callers.push(reply);
        }
        answer.await.map_err(io::Error::other)?
    }
}

fn look_up(name: &str) -> io::Result<SocketAddr> {
    let preferred = name.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    preferred.ok_or(ErrorKind::AddrNotAvailable.into())
}

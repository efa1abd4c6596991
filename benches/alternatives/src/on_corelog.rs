//! The loads on corelog's event loop.

use std::hint::black_box;
use std::net::TcpStream;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

use crate::load::{self, FILE_BYTES, Load, MESSAGE, Polling, Positions, RECEIVE_BYTES, Run};
use crate::meter::Meter;
use crate::runtime::io::net::Stream;
use crate::runtime::io::{self, Access, Buffer, File, IoBackend, Runtime, system};
use crate::runtime::shard::{Mailbox, mailbox};

/// As large as a small shard's, so that it has huge pages as that has.
const ARENA_BYTES: usize = 64 << 20;

pub fn run(load: Load, run: &Run) {
    let meter = run.meter;
    match load {
        Load::Write { bytes, depth } => write(run, bytes, depth),
        Load::PingPong => with_mailbox(run, async move |mailbox| {
            for number in (0_u64..).take_while(|_| meter.is_running()) {
                let answer = mailbox.call(move |_| async move { Ok(number + 1) }).await;
                assert_eq!(answer.unwrap(), number + 1);
                meter.count();
            }
        }),
        Load::OneWayJobs | Load::OneWayValues => with_mailbox(run, async move |mailbox| {
            for number in (0_u64..).take_while(|_| meter.is_running()) {
                let job = move |meter: &Rc<Meter>| {
                    black_box(number);
                    meter.count();
                };
                mailbox.send(job).await.unwrap();
            }
        }),
        Load::Tcp { connections } => {
            let (clients, servers) = load::connect(connections);
            let clients = clients.into_iter().map(move |socket| request(socket, meter));
            run.on_two_threads(
                |cpu| block_on(cpu, run.polling, spawn_all(clients)),
                |cpu| block_on(cpu, run.polling, spawn_all(servers.into_iter().map(echo))),
            );
        }
    }
}

/// A file in `dir` with every block written, and none in the page cache. It has no name there, so
/// the kernel removes it however the process ends.
pub fn written_file(dir: &Path) -> PathBuf {
    let unnamed = tempfile::tempfile_in(dir).expect("BENCH_DIR must be a writable directory");
    let path = PathBuf::from(format!("/proc/self/fd/{}", unnamed.into_raw_fd()));
    let name = path.clone();
    let fill = move || async move {
        let file = File::open(&name, Access::Direct).await.unwrap();
        file.check_lasting().await.expect("BENCH_DIR must be on a drive");
        let block = Buffer::copy_of(&load::random_bytes(1 << 20)).freeze();
        for position in (0..FILE_BYTES).step_by(block.len()) {
            file.write(position, vec![block.clone()]).await.unwrap();
        }
        file.sync().await.unwrap();
    };
    thread::spawn(|| Runtime::new(ARENA_BYTES, Some(IoBackend::IoUring)).unwrap().0.run(fill()))
        .join()
        .unwrap();
    path
}

fn block_on(cpu: usize, polling: Polling, main: impl Future<Output = ()> + 'static) {
    system::pin(cpu).unwrap();
    let runtime = Runtime::new(ARENA_BYTES, Some(IoBackend::IoUring)).unwrap().0;
    match polling {
        Polling::Never => {}
        Polling::For(time) => runtime.spin_before_sleep(time),
        Polling::Default => runtime.spin_before_sleep(Duration::ZERO),
    }
    runtime.run(main);
}

/// Runs each future as a task, and waits for them all.
async fn spawn_all(tasks: impl Iterator<Item = impl Future<Output = ()> + 'static>) {
    let spawn = |task| {
        let (done, end) = oneshot::channel();
        io::spawn(async move {
            task.await;
            done.send(()).unwrap();
        });
        end
    };
    for end in Vec::from_iter(tasks.map(spawn)) {
        end.await.unwrap();
    }
}

fn write(run: &Run, bytes: usize, depth: usize) {
    let (path, meter) = (run.file.to_owned(), run.meter);
    block_on(run.cpus[0], run.polling, async move {
        let file = File::open(&path, Access::Direct).await.unwrap();
        let block = Buffer::copy_of(&load::random_bytes(bytes)).freeze();
        let positions = Rc::new(Positions::default());
        let writer = |_| {
            let (file, block, positions) = (file.clone(), block.clone(), positions.clone());
            async move {
                while meter.is_running() {
                    file.write_durably(positions.next(bytes), vec![block.clone()]).await.unwrap();
                    meter.count();
                }
            }
        };
        spawn_all((0..depth).map(writer)).await;
    });
}

/// Runs `sender` on one core, with the mailbox of a shard on the other.
fn with_mailbox(run: &Run, sender: impl AsyncFnOnce(&Mailbox<Meter>) + 'static) {
    let ((mailbox, mut inbox), meter) = (mailbox(), run.meter);
    let send = async move {
        sender(&mailbox).await;
        mailbox.stop().await;
    };
    run.on_two_threads(
        |cpu| block_on(cpu, run.polling, send),
        |cpu| block_on(cpu, run.polling, async move { inbox.serve(&Rc::new(meter)).await }),
    );
}

async fn request(socket: TcpStream, meter: Meter) {
    let (stream, mut buffer) = (Stream::new(socket.into()).unwrap(), [0; RECEIVE_BYTES]);
    while meter.is_running() {
        stream.send_all(&MESSAGE).await.unwrap();
        let len = receive(&stream, &mut buffer).await;
        assert_eq!(buffer[..len], MESSAGE);
        meter.count();
    }
    stream.shut_down();
}

async fn echo(socket: TcpStream) {
    let (stream, mut buffer) = (Stream::new(socket.into()).unwrap(), [0; RECEIVE_BYTES]);
    while let len @ 1.. = receive(&stream, &mut buffer).await {
        stream.send_all(&buffer[..len]).await.unwrap();
    }
}

async fn receive(stream: &Stream, into: &mut [u8]) -> usize {
    loop {
        stream.readable().await;
        if let Some(len) = stream.receive(into).unwrap() {
            return len;
        }
    }
}

//! The loads on glommio.

use std::hint::black_box;
use std::net::Shutdown;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::rc::Rc;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use glommio::channels::shared_channel;
use glommio::io::OpenOptions;
use glommio::net::TcpStream;
use glommio::{LocalExecutorBuilder, Placement};

use crate::load::{self, Load, MESSAGE, Polling, Positions, RECEIVE_BYTES, Run};
use crate::meter::Meter;

/// That of corelog's mailbox.
const CAPACITY: usize = 4096;

type Job = Box<dyn FnOnce(Meter) + Send>;

pub fn run(load: Load, run: &Run) {
    let meter = run.meter;
    let take = |number: u64, meter: Meter| {
        black_box(number);
        meter.count();
    };
    match load {
        Load::Write { bytes, depth } => write(run, bytes, depth),
        Load::PingPong => ping_pong(run),
        Load::OneWayJobs => {
            let job = |number| Box::new(move |meter| take(number, meter)) as Job;
            one_way(run, job, |job, meter| job(meter));
        }
        Load::OneWayValues => one_way(run, |number| number, take),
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

fn block_on(cpu: usize, polling: Polling, main: impl Future<Output = ()>) {
    let builder = LocalExecutorBuilder::new(Placement::Fixed(cpu));
    let builder = match polling {
        Polling::Never | Polling::Default => builder,
        Polling::For(time) => builder.spin_before_park(time),
    };
    builder.make().unwrap().run(main);
}

/// Runs each future as a task, and waits for them all.
async fn spawn_all(tasks: impl Iterator<Item = impl Future<Output = ()> + 'static>) {
    for task in Vec::from_iter(tasks.map(glommio::spawn_local)) {
        task.await;
    }
}

fn write(run: &Run, bytes: usize, depth: usize) {
    let meter = run.meter;
    block_on(run.cpus[0], run.polling, async {
        let mut options = OpenOptions::new();
        options.read(true).write(true).custom_flags(libc::O_DSYNC);
        let file = Rc::new(options.dma_open(run.file).await.unwrap());
        let mut block = file.alloc_dma_buffer(bytes);
        block.as_bytes_mut().copy_from_slice(&load::random_bytes(bytes));
        let (block, positions) = (Rc::new(block), Rc::new(Positions::default()));
        let writer = |_| {
            let (file, block, positions) = (file.clone(), block.clone(), positions.clone());
            async move {
                while meter.is_running() {
                    let written = file.write_rc_at(block.clone(), positions.next(bytes)).await;
                    assert_eq!(written.unwrap(), bytes);
                    meter.count();
                }
            }
        };
        spawn_all((0..depth).map(writer)).await;
        file.close_rc().await.unwrap();
    });
}

fn ping_pong(run: &Run) {
    let (ask, questions) = shared_channel::new_bounded(CAPACITY);
    let (answer, answers) = shared_channel::new_bounded(CAPACITY);
    let ping = async {
        let (ask, answers) = (ask.connect().await, answers.connect().await);
        for number in (0_u64..).take_while(|_| run.meter.is_running()) {
            ask.send(number).await.unwrap();
            assert_eq!(answers.recv().await, Some(number + 1));
            run.meter.count();
        }
    };
    let pong = async || {
        let (questions, answer) = (questions.connect().await, answer.connect().await);
        while let Some(number) = questions.recv().await {
            answer.send(number + 1).await.unwrap();
        }
    };
    run.on_two_threads(
        |cpu| block_on(cpu, run.polling, ping),
        |cpu| block_on(cpu, run.polling, pong()),
    );
}

fn one_way<T: Send + 'static>(run: &Run, make: impl Fn(u64) -> T, take: impl Fn(T, Meter) + Sync) {
    let ((sender, receiver), meter) = (shared_channel::new_bounded(CAPACITY), run.meter);
    let send = async {
        let sender = sender.connect().await;
        for number in (0_u64..).take_while(|_| meter.is_running()) {
            assert!(sender.send(make(number)).await.is_ok());
        }
    };
    let receive = async || {
        let receiver = receiver.connect().await;
        while let Some(message) = receiver.recv().await {
            take(message, meter);
        }
    };
    run.on_two_threads(
        |cpu| block_on(cpu, run.polling, send),
        |cpu| block_on(cpu, run.polling, receive()),
    );
}

/// Sets the socket up as corelog's `Stream::new` does.
fn adopt(socket: std::net::TcpStream) -> TcpStream {
    socket.set_nonblocking(true).unwrap();
    socket.set_nodelay(true).unwrap();
    // SAFETY: the descriptor is a connected socket, and `socket` gives up its ownership.
    unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) }
}

async fn request(socket: std::net::TcpStream, meter: Meter) {
    let (mut stream, mut buffer) = (adopt(socket), [0; RECEIVE_BYTES]);
    while meter.is_running() {
        stream.write_all(&MESSAGE).await.unwrap();
        let len = stream.read(&mut buffer).await.unwrap();
        assert_eq!(buffer[..len], MESSAGE);
        meter.count();
    }
    stream.shutdown(Shutdown::Both).await.unwrap();
}

async fn echo(socket: std::net::TcpStream) {
    let (mut stream, mut buffer) = (adopt(socket), [0; RECEIVE_BYTES]);
    while let len @ 1.. = stream.read(&mut buffer).await.unwrap() {
        stream.write_all(&buffer[..len]).await.unwrap();
    }
}

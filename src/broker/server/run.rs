//! The broker's life: start, wait for a signal or a failure, stop.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use futures_lite::future;
use futures_util::future::select_all;
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::sync::oneshot;

use super::listen::{self, BoundListener};
use super::{cluster, mounts, threads, tier};
use crate::base::types::units::{format_cpu_list, format_size};
use crate::base::types::{Error, NodeId, RESTORED_REPLICAS, Refusal};
use crate::broker::monitor::{Monitor, Phase};
use crate::broker::state::{AuditLog, Broker, HandshakeThread};
use crate::cluster::node::{Catalog, Cluster, SummaryQuery};
use crate::runtime::io::{self, system};
use crate::runtime::machine::Machine;
use crate::settings::{HostPort, Mechanism, Settings};
use crate::storage::engine::{Engine, Options, Wait};

/// Opens the engine of a cluster's node with the given function, after it has replaced any damaged
/// drive whose data the cluster still has.
pub type OpenNode =
    fn(&[PathBuf], SummaryQuery, &dyn Fn() -> Result<Engine, Error>) -> Result<Engine, Error>;

/// Serves until SIGTERM or SIGINT. A second signal ends the process at once, which is also safe.
pub fn run(mut settings: Settings, open_node: OpenNode) -> Result<()> {
    super::fatal::end_on_panic();
    let signalled = watch_signals()?;
    system::raise_open_file_limit();
    let machine = Machine::detect();
    tier::complete(&mut settings)?;
    let options = engine_options(&settings, &machine)?;
    let store = tier::open(&settings, &options)?;
    if options.memory > machine.available_memory() {
        tracing::warn!(
            "--memory is {}, but the machine or the cgroup's limit allows only {}, so the kernel \
             may kill the broker under load; lower --memory, or raise the limit",
            format_size(options.memory),
            format_size(machine.available_memory())
        );
    }
    if !settings.ephemeral {
        settings.data_dirs.iter().for_each(|dir| mounts::warn_if_syncs_are_skipped(dir));
    }
    let (spare, shards) = (machine.limits.spare_tasks, options.cpus.len());
    io::limit_workers(threads::workers_per_loop(spare, system::task_limit(), shards));
    let record = settings.data_dirs_record.as_deref();
    record.map(|record| mounts::check(record, &settings.data_dirs)).transpose()?;
    let handshake_thread = HandshakeThread::open(&settings)?;
    let audit = AuditLog::open(&settings)?;
    let mut bound =
        settings.listeners.iter().map(BoundListener::new).collect::<Result<Vec<_>>>()?;
    let redis = settings.redis_listen.as_ref();
    let redis = redis
        .map(|address| BoundListener::for_redis(address, settings.security.redis))
        .transpose()?;
    let addresses = bound.iter().chain(&redis).map(BoundListener::local_address);
    let addresses = addresses.collect::<Result<Vec<_>>>()?;
    let peers = listen::for_peers(&settings)?;
    let monitor = Monitor::start(&settings, &handshake_thread)?;
    let open = || options.clone().open().wait();
    let engine = match &peers {
        Some(peers) => {
            let ids = settings.cluster.peers.iter();
            let query = SummaryQuery {
                node: NodeId(settings.node_id),
                peers: ids.map(|(id, address)| (NodeId(*id), address.to_string())).collect(),
                network: peers.clone(),
                session: settings.cluster.session_timeout,
                is_stopping: &|| !signalled.is_empty(),
            };
            open_node(&settings.data_dirs, query, &open)
        }
        None => open(),
    };
    let engine = engine.map_err(|error| name_the_flag(error, &settings))?;
    record.map(|record| mounts::record(record, &settings.data_dirs)).transpose()?;
    let member =
        peers.map(|peers| cluster::start(&settings, &engine, peers, &bound)).transpose()?;
    let cluster = member.as_ref().map(|(cluster, _)| cluster.clone());
    let catalog = match cluster.clone() {
        Some(cluster) => Catalog::of(cluster),
        None => Catalog::alone(NodeId(settings.node_id), engine.node.clone()).wait()?,
    };
    let (tier, tier_thread) = tier::start(&settings, store, &engine, &catalog)?.unzip();
    let broker = Arc::new(Broker::new(
        settings,
        handshake_thread,
        audit.clone(),
        &engine,
        catalog,
        tier.clone(),
    ));
    broker.start_coordinators().wait()?;
    bound.extend(redis);
    listen::start(&broker, bound).wait()?;
    monitor.enter(Phase::Serving(broker.clone()));
    tracing::info!("for a view in the browser, run `corelog console --bootstrap {}`", addresses[0]);
    match cluster {
        Some(_) => {
            tracing::info!("started: the listeners are open, and the node is joining its cluster")
        }
        None => {
            announce(&engine);
            advise_lone_broker(&broker);
            if broker.settings.ephemeral {
                announce_ephemeral(&addresses);
            }
        }
    }

    let failures = engine.node.ports.iter().map(|port| Box::pin(port.mailbox.stopped()));
    let of_tier = async {
        let Some(tier) = &tier else { return future::pending().await };
        Some(tier.failure().await)
    };
    let failure = future::or(async { Some(select_all(failures).await.0) }, of_tier);
    let announce_once_ready = async |cluster: &Cluster| {
        cluster.ready().await;
        match engine.node.volumes().iter().find_map(|it| it.check_online().err()) {
            Some(error) => tracing::warn!("serving from the other drives only: {error}"),
            None => announce(&engine),
        }
        future::pending().await
    };
    let rejection = async {
        let Some(cluster) = &cluster else { return future::pending().await };
        Some(future::or(cluster.failure(), announce_once_ready(cluster)).await)
    };
    let signal = async { signalled.await.ok().and(None) };
    let mut error = future::or(future::or(failure, rejection), signal).wait();
    monitor.enter(Phase::Stopping(broker));
    if let Some((tier, thread)) = tier.zip(tier_thread) {
        tier.stop().wait();
        thread.join();
    }
    // A supervisor does not restart a process that has ended well.
    if let Some(removal) = error.take_if(|error| error.refusal() == Some(Refusal::Removed)) {
        tracing::info!("{removal}");
    } else if error.is_none() {
        tracing::info!("shutting down");
        if let Some(Err(error)) = cluster.map(|cluster| cluster.leave().wait()) {
            tracing::warn!("leadership was not handed over: {error}");
        }
    }
    if let Some((cluster, control_plane)) = member {
        cluster.stop().wait();
        control_plane.join();
    }
    let ended = match error {
        Some(error) => {
            engine.abandon();
            Err(error)
        }
        None => engine.close().wait(),
    };
    if let Some(audit) = audit {
        audit.flush();
    }
    ended?;
    tracing::info!("stopped");
    Ok(())
}

/// The engine's messages do not know the command line.
fn name_the_flag(error: Error, settings: &Settings) -> anyhow::Error {
    let (flags, keys): (_, &[&str]) = match &error {
        Error::Locked { .. } | Error::UnusableDirectory { .. } => ("--data-dir", &["log.dirs"]),
        Error::MissingDrive { .. } => ("--data-dir, corelog.missing.drives.enable", &["log.dirs"]),
        Error::InvalidSetting { .. } => (
            "--cores, --memory, --set",
            &[
                "corelog.cores",
                "corelog.shards",
                "corelog.memory",
                "corelog.data.max.bytes",
                "corelog.journal.bypass.bytes",
            ],
        ),
        _ => return error.into(),
    };
    let lines = keys.iter().filter_map(|key| settings.origins.in_file(key));
    anyhow!("{error} (see {flags}{})", lines.map(|it| format!("; {it}")).collect::<String>())
}

fn watch_signals() -> Result<oneshot::Receiver<()>> {
    let (sender, receiver) = oneshot::channel();
    io::signals::on_stop(&[SIGTERM, SIGINT], move || sender.send(()).unwrap_or_default())
        .context("cannot handle signals; raise `ulimit -u` and `ulimit -n`")?;
    Ok(receiver)
}

/// The engine that these settings ask for, with the defaults that suit `machine`.
pub fn engine_options(settings: &Settings, machine: &Machine) -> Result<Options> {
    let cores = settings.cores.clone().unwrap_or_else(|| {
        machine.default_cores().into_iter().take(settings.shards.unwrap_or(usize::MAX)).collect()
    });
    let (count, shards) = (cores.len(), settings.shards.unwrap_or(cores.len()));
    if shards < count {
        let problem =
            format!("corelog.shards is below the {count} cores; raise it, or give fewer --cores");
        bail!(settings.origins.refuse(&["corelog.shards"], problem));
    }
    let memory = settings.memory.unwrap_or(machine.default_memory(count));
    Ok(Options {
        data_dirs: settings.data_dirs.clone(),
        cpus: cores.iter().copied().cycle().take(shards).map(Some).collect(),
        queue_depth: settings.queue_depth,
        spin: settings.spin,
        memory,
        journal_bytes: settings.journal_bytes(shards),
        max_bytes: settings.data_max_bytes,
        kept_free: settings.data_reserve_bytes,
        allow_missing_drives: settings.allow_missing_drives,
        bypass_bytes: settings.journal_bypass_bytes,
        replicated: settings.cluster.listen.is_some(),
        ephemeral: settings.ephemeral,
        io_backend: settings.io_backend,
        stall_deadline: settings.stall_deadline,
        descriptors: Options::broker_descriptors(),
        program_bytes: 24 << 20,
        tier_bytes: match settings.tier.url {
            Some(_) if settings.tier.is_read_only => memory / 8 * 3,
            Some(_) => memory / 4,
            None => 0,
        },
        retention_interval: settings.retention_check_interval,
        compaction_backoff: settings.cleaner_backoff,
        scrub_rate: settings.scrub_rate,
        scrub_interval: settings.scrub_interval,
        producer_expiration: settings.producer_id_expiration,
        topic_defaults: settings.topic_defaults.clone(),
    })
}

fn announce(engine: &Engine) {
    let Options { cpus, memory, data_dirs, .. } = &engine.node.options;
    let cpus = BTreeSet::from_iter(cpus.iter().flatten().copied());
    let cpus = format_cpu_list(&Vec::from_iter(cpus));
    let dirs: Vec<_> = data_dirs.iter().map(|dir| dir.display().to_string()).collect();
    let (memory, dirs) = (format_size(*memory), dirs.join(", "));
    tracing::info!("ready: cores {cpus}, {memory} of memory, data in {dirs}");
}

fn announce_ephemeral(addresses: &[HostPort]) {
    tracing::warn!("--ephemeral keeps nothing: every record is deleted when the broker ends");
    let lines: String = addresses.iter().map(|address| format!("{address}\n")).collect();
    if let Err(error) = std::io::stdout().write_all(lines.as_bytes()) {
        tracing::warn!("the address could not be written to stdout: {error}");
    }
}

fn advise_lone_broker(broker: &Broker) {
    let routes = broker.node.routes.load();
    let restored =
        routes.sorted().into_iter().filter(|it| it.settings.contains_key(RESTORED_REPLICAS));
    if let count @ 1.. = restored.count() {
        tracing::warn!(
            "{count} topics had several replicas when they were backed up, and now have one; found \
             a cluster from this node, and it adds the others"
        );
    }
    let uses_passwords =
        broker.settings.security.mechanisms.iter().any(|it| *it != Mechanism::Oauth);
    if uses_passwords && routes.access.credentials.is_empty() {
        tracing::warn!(
            "there is no user yet; stop the broker, and add one with `corelog user add NAME \
             --data-dir DIR`"
        );
    }
}

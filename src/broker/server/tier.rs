//! Starting the broker's object tier.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};

use crate::broker::tier::bucket::Bucket;
use crate::broker::tier::store::Client;
use crate::broker::tier::{Binding, Config, Role, Tier, TierMetrics};
use crate::cluster::node::Catalog;
use crate::runtime::io::system;
use crate::runtime::shard::Thread;
use crate::settings::Settings;
use crate::storage::engine::files::TIER;
use crate::storage::engine::{Engine, Options, Wait};

/// A store that no request has been sent to.
pub struct Store {
    bucket: Bucket,
    metrics: Arc<TierMetrics>,
    /// The CPUs that have no shard.
    cpus: Vec<usize>,
}

fn binding(settings: &Settings) -> Result<Option<Binding>> {
    let mut paths = settings.data_dirs.iter().map(|dir| dir.join(TIER));
    let Some(path) = paths.find(|path| path.exists()) else { return Ok(None) };
    let contents =
        std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Some(Binding::parse(&path, &contents)?))
}

/// A restored directory goes on with the store that it came from, unless another is given.
pub fn complete(settings: &mut Settings) -> Result<()> {
    if settings.tier.url.is_none()
        && let Some(binding) = binding(settings)?.filter(|it| it.role == Role::Restored)
    {
        settings.use_tier(binding.url.parse().map_err(|problem: String| anyhow!(problem))?);
    }
    Ok(())
}

pub fn open(settings: &Settings, options: &Options) -> Result<Option<Store>> {
    let Some(url) = settings.tier.url.clone() else { return Ok(None) };
    let mut cpus = system::allowed_cpus().unwrap_or_default();
    cpus.retain(|cpu| !options.cpus.contains(&Some(*cpu)));
    let metrics = Arc::<TierMetrics>::default();
    let client = Client::open(&url, settings.tier.asks_instance, cpus.clone(), metrics.clone())?;
    Ok(Some(Store { bucket: Bucket { store: Arc::new(client), url }, metrics, cpus }))
}

/// Returns once the store has been tried.
pub fn start(
    settings: &Settings,
    store: Option<Store>,
    engine: &Engine,
    catalog: &Catalog,
) -> Result<Option<(Arc<Tier>, Thread)>> {
    let Some(Store { bucket, metrics, cpus }) = store else {
        let last_url = binding(settings)?.map(|it| it.url);
        return Ok(Tier::check_unneeded(&engine.node, last_url).wait().map(|()| None)?);
    };
    let config = Config {
        bucket,
        binding: binding(settings)?,
        is_read_only: settings.tier.is_read_only,
        upload_interval: settings.tier.upload_interval,
        deletion_delay: settings.tier.deletion_delay(),
        memory: engine.node.options.tier_bytes as usize,
        own_cluster: engine.cluster,
        metrics,
    };
    let (tier, thread) = Tier::start(config, catalog.clone(), cpus)?;
    tier.until_tried().wait()?;
    Ok(Some((tier, thread)))
}

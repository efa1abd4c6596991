//! AlterConfigs, which replaces a resource's settings, and IncrementalAlterConfigs, which edits
//! them. A resource takes all of its changes or none.

use std::collections::{BTreeMap, HashMap};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response as full,
    incremental_alter_configs_response as incremental,
};
use kafka_protocol::protocol::StrBytes;

use super::derived::fixed_settings;
use super::edit::Edit;
use super::resource::Configurable;
use crate::base::access::Operation;
use crate::base::types::{
    ADDRESS_OVERRIDES, BROKER_RATES, BROKER_SETTINGS, COPY_DISABLED, CORDONED_DIRS, Error, Scope,
    TIERED, TOPIC_SETTINGS, TopicConfig, TopicSetting, TopicSettings, is_internal,
    parse_address_count,
};
use crate::broker::kafka::rejection::{Rejection, with_outcome};
use crate::broker::state::{Caller, Core};
use crate::cluster::controller::Target;
use crate::runtime::shard::Route;
use crate::settings::GROUP_SETTINGS;

/// The settings that an internal topic must keep, and what a change would risk.
const PROTECTED: [(&str, &str); 5] = [
    (TIERED, "would leave a restore without its groups or transactions"),
    (COPY_DISABLED, "would leave a restore without its groups or transactions"),
    ("corelog.table", "would let clients write to it"),
    ("cleanup.policy", "would lose committed offsets"),
    ("max.message.bytes", "could leave groups too large to store"),
];

/// What a request asks of one resource.
struct Change {
    kind: i8,
    name: StrBytes,
    edits: Vec<(StrBytes, Result<Edit, &'static str>)>,
}

#[derive(Clone, Copy)]
struct Mode {
    /// Whether the settings that are not named go back to their defaults.
    replace: bool,
    dry_run: bool,
}

pub async fn alter_configs(
    core: &Core,
    who: &Caller,
    request: AlterConfigsRequest,
) -> AlterConfigsResponse {
    let changes = request.resources.into_iter().map(|resource| {
        let configs = resource.configs.into_iter();
        let edits = configs.map(|it| (it.name, Edit::parse(0, it.value.as_deref()))).collect();
        Change { kind: resource.resource_type, name: resource.resource_name, edits }
    });
    let mode = Mode { replace: true, dry_run: request.validate_only };
    let outcomes = alter_all(core, who, changes.collect(), mode).await;
    let responses = outcomes.into_iter().map(|(change, outcome)| {
        let response = with_outcome!(full::AlterConfigsResourceResponse::default(), outcome);
        response.with_resource_type(change.kind).with_resource_name(change.name)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

pub async fn incremental_alter_configs(
    core: &Core,
    who: &Caller,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let changes = request.resources.into_iter().map(|resource| {
        let configs = resource.configs.into_iter();
        let edits =
            configs.map(|it| (it.name, Edit::parse(it.config_operation, it.value.as_deref())));
        let (kind, name) = (resource.resource_type, resource.resource_name);
        Change { kind, name, edits: edits.collect() }
    });
    let mode = Mode { replace: false, dry_run: request.validate_only };
    let outcomes = alter_all(core, who, changes.collect(), mode).await;
    let responses = outcomes.into_iter().map(|(change, outcome)| {
        let response = with_outcome!(incremental::AlterConfigsResourceResponse::default(), outcome);
        response.with_resource_type(change.kind).with_resource_name(change.name)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

/// Each change, with its outcome.
async fn alter_all(
    core: &Core,
    who: &Caller,
    changes: Vec<Change>,
    mode: Mode,
) -> Vec<(Change, Result<(), Rejection>)> {
    let mut mentions = HashMap::new();
    changes.iter().for_each(|it| *mentions.entry((it.kind, it.name.clone())).or_insert(0) += 1);
    let mut outcomes = Vec::new();
    for change in changes {
        let outcome = match mentions[&(change.kind, change.name.clone())] {
            1 => alter(core, who, &change, mode).await,
            _ => Err(Rejection::repeated(&change.name)),
        };
        outcomes.push((change, outcome));
    }
    outcomes
}

async fn alter(core: &Core, who: &Caller, change: &Change, mode: Mode) -> Result<(), Rejection> {
    Configurable::admit(who, Operation::AlterConfigs, change.kind, &change.name)?;
    let mut edits = BTreeMap::new();
    for (key, edit) in &change.edits {
        let malformed = |problem| Rejection::invalid_request(format!("{} {problem}", key.as_str()));
        if edits.insert(key.to_string(), edit.clone().map_err(malformed)?).is_some() {
            return Err(Rejection::repeated(key));
        }
    }
    let resource = Configurable::find(core, change.kind, &change.name)?;
    if let Some(Edit::Set(limits) | Edit::Append(limits)) = edits.get(ADDRESS_OVERRIDES)
        && limits
            .split(',')
            .filter_map(parse_address_count)
            .any(|(at, most)| most == 0 && who.is_at(at))
    {
        let message = "that would shut out your own address for good; connect from another";
        return Err(Rejection::new(ResponseError::InvalidConfig, message));
    }
    let is_set = |(_, edit): &(&String, &Edit)| !mode.dry_run && !matches!(edit, Edit::Delete);
    let set = Vec::from_iter(edits.iter().filter(is_set).map(|(key, _)| key.clone()));
    match &resource {
        Configurable::Topic(route) => alter_topic(core, route, edits, mode).await?,
        Configurable::Broker(scope) => alter_defaults(core, *scope, edits, mode).await?,
        Configurable::Group(id) => alter_group(core, id, edits, mode).await?,
    }
    set.iter().for_each(|key| report_if_unused(core, &resource, key));
    Ok(())
}

fn report_if_unused(core: &Core, resource: &Configurable, key: &str) {
    let help = match resource {
        Configurable::Topic(_) => None,
        Configurable::Broker(_) => {
            BROKER_SETTINGS.iter().find(|it| it.key == key).map(|it| it.help)
        }
        Configurable::Group(_) => GROUP_SETTINGS.iter().find(|it| it.key == key).map(|it| it.help),
    };
    if let Some(reason) = help.and_then(|help| help.strip_prefix("No effect: ")) {
        core.warn(format_args!("{key} is stored, and has no effect: {reason}"));
    }
}

async fn alter_group(
    core: &Core,
    id: &str,
    edits: BTreeMap<String, Edit>,
    mode: Mode,
) -> Result<(), Rejection> {
    let change = |settings: &mut TopicSettings| {
        settings.retain(|_, _| !mode.replace);
        edits.iter().try_for_each(|(key, edit)| edit.apply(key, settings))?;
        core.broker.settings.groups.check_own(settings).map_err(Error::invalid_setting)
    };
    let changed = core.broker.catalog.configure_group(id, change, mode.dry_run).await;
    changed.map_err(|error| Rejection::of(core, &error))
}

async fn alter_topic(
    core: &Core,
    route: &Route,
    edits: BTreeMap<String, Edit>,
    mode: Mode,
) -> Result<(), Rejection> {
    let internal = is_internal(&route.name);
    let change = move |settings: &mut TopicSettings| {
        core.broker.check_writable()?;
        let (before, was_tiered) =
            (PROTECTED.map(|(key, _)| settings.get(key).cloned()), settings.get(TIERED).cloned());
        settings.retain(|_, _| !mode.replace);
        edits.iter().try_for_each(|(key, edit)| edit.apply(key, settings))?;
        for ((key, risk), before) in PROTECTED.into_iter().zip(before) {
            if internal && settings.get(key) != before.as_ref() {
                let problem = format!("another {key} {risk}; keep it as it is");
                return Err(Error::InvalidSetting { problem });
            }
        }
        if settings.get(TIERED) == was_tiered.as_ref() {
            Ok(())
        } else {
            check_tiering(core, route, settings)
        }
    };
    let changed =
        core.broker.catalog.configure(Target::Topic(route.id), change, mode.dry_run).await;
    changed.map_err(|error| Rejection::of(core, &error))
}

/// As in Kafka, turning tiering off deletes the store's records, so it needs a second setting.
fn check_tiering(core: &Core, route: &Route, settings: &TopicSettings) -> Result<(), Error> {
    core.broker.check_tier_for(settings)?;
    let tier = TopicConfig::with(core.node().options.topic_defaults.iter().chain(settings))?.tier;
    let is_turned_off =
        core.broker.tier.is_some() && route.config.tier.is_enabled && !tier.is_enabled;
    if is_turned_off && !tier.deletes_on_disable {
        return Err(Error::invalid_setting(
            "turning remote.storage.enable off deletes the topic's records in the store; add \
             remote.log.delete.on.disable=true, or keep them with remote.log.copy.disable=true",
        ));
    }
    Ok(())
}

async fn alter_defaults(
    core: &Core,
    scope: Scope,
    edits: BTreeMap<String, Edit>,
    mode: Mode,
) -> Result<(), Rejection> {
    let find = |(name, edit): (String, Edit)| Ok((default_named(core, &name)?, name, edit));
    let edits = edits.into_iter().map(find).collect::<Result<Vec<_>, Rejection>>()?;
    let change = move |settings: &mut TopicSettings| {
        settings.retain(|_, _| !mode.replace);
        edits.iter().try_for_each(|(setting, name, edit)| {
            // The engine knows only the topic's name for it, and the client only the broker's.
            let edited = edit.apply(setting.key, settings);
            let checked =
                edited.and_then(|()| TopicConfig::with(settings.get_key_value(setting.key)));
            let renamed = |error: Error| error.to_string().replacen(setting.key, name, 1);
            checked.map(drop).map_err(|error| Error::invalid_setting(renamed(error)))
        })?;
        let is_cordoning = edits.iter().any(|(setting, ..)| setting.key == CORDONED_DIRS);
        let cordoned = settings.get(CORDONED_DIRS).filter(|dirs| is_cordoning && !dirs.is_empty());
        cordoned.map_or(Ok(()), |dirs| {
            check_cordoned(core, scope, dirs).map_err(Error::invalid_setting)
        })
    };
    let target = match scope {
        Scope::Cluster => Target::Cluster,
        Scope::Broker => Target::Node(core.broker.catalog.id),
    };
    let changed = core.broker.catalog.configure(target, change, mode.dry_run).await;
    changed.map_err(|error| match error {
        // Kafka's code for a broker's bad value is not the one for a topic's.
        Error::InvalidSetting { problem } => Rejection::invalid_request(problem),
        error => Rejection::of(core, &error),
    })
}

fn check_cordoned(core: &Core, scope: Scope, dirs: &str) -> Result<(), String> {
    let listed = Vec::from_iter(dirs.split(',').map(|dir| std::path::Path::new(dir.trim())));
    let own = Vec::from_iter(core.node().volumes().iter().map(|volume| volume.path.as_path()));
    if scope == Scope::Cluster {
        Err(format!("{CORDONED_DIRS} is set for one broker at a time; name the broker"))
    } else if dirs == "*" || own.iter().all(|dir| listed.contains(dir)) {
        Err("one directory must take new partitions; to empty a node, use `corelog cluster drain`"
            .into())
    } else if let Some(other) = listed.iter().find(|dir| !own.contains(dir)) {
        Err(format!("{other:?} is none of this broker's data directories, which are {own:?}"))
    } else {
        Ok(())
    }
}

/// The broker's setting `name`, or the topic setting whose broker-wide default it is.
fn default_named(core: &Core, name: &str) -> Result<&'static TopicSetting, Rejection> {
    let with_default = || {
        TOPIC_SETTINGS
            .iter()
            .chain(BROKER_RATES)
            .chain(BROKER_SETTINGS)
            .filter(|it| !it.broker_key.is_empty())
    };
    if let Some(setting) = with_default().find(|it| it.broker_key == name) {
        return Ok(setting);
    }
    if fixed_settings(&core.broker).iter().any(|setting| setting.key == name) {
        let message = format!("{name} cannot change while the broker runs; set it at start-up");
        return Err(Rejection::invalid_request(message));
    }
    if name.split('.').any(|word| ["ssl", "sasl"].contains(&word)) {
        let message = format!(
            "{name} cannot change while the broker runs; to renew a certificate, replace its file"
        );
        return Err(Rejection::invalid_request(message));
    }
    let meant = with_default().find(|it| it.key == name).map(|it| it.broker_key);
    let remedy =
        meant.map_or("describe the broker to list them".into(), |key| format!("use {key}"));
    let message = format!("{name:?} is not a broker setting that corelog has; {remedy}");
    Err(Rejection::new(ResponseError::InvalidConfig, message))
}

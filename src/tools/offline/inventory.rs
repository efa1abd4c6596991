//! An inventory of a broker's data directories: everything in them except the segments' contents.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::disk;
use super::drive::{Drive, check_same_broker};
use super::finding::{Finding, Severity, unless_damaged};
use super::image::SegmentImage;
use super::journals::{Log, Uncertainty};
use super::member::Member;
use super::naming::Names;
use crate::base::types::{Error, PartitionId, Result};
use crate::runtime::io::filesystem;
use crate::storage::engine::files::METADATA;
use crate::storage::log;
use crate::storage::log::check::Boundary;
use crate::storage::metadata::Metadata;

/// A partition whose directory is known.
#[derive(Default)]
pub struct Partition<'a> {
    /// `None` if the directory matches no state.
    pub id: Option<PartitionId>,
    pub topic: String,
    pub index: u32,
    pub directory: PathBuf,
    pub log: Option<&'a Log>,
    pub uncertainty: Option<Uncertainty>,
    /// Whether `log` is all there is to know. If not, the segment files are authoritative.
    pub is_certain: bool,
}

impl Partition<'_> {
    /// The segments that hold anything, each with its end if that is certain.
    pub fn images(&self) -> Result<Vec<(SegmentImage, Option<Boundary>)>> {
        if !self.is_certain {
            let image =
                |base| SegmentImage::new(log::segment_path(&self.directory, base), base, None);
            let bases = disk::segments(&self.directory)?.into_iter();
            return bases.map(|base| Ok((image(base)?, None))).collect();
        }
        let images = self.log.map(|log| log.images(&self.directory)).transpose()?;
        let filled = images.into_iter().flatten().filter(|(_, end)| end.position.0 > 0);
        Ok(filled.map(|(image, end)| (image, Some(end))).collect())
    }
}

/// A drive's journal still has the logs that have moved to another drive, or nearly moved to it.
/// The metadata tells which of two counts, and without it the later state does.
pub fn drop_superseded(drives: &mut [Drive], metadata: Option<&Metadata>) {
    let mut best = BTreeMap::new();
    for (place, drive) in drives.iter().enumerate() {
        let own = drive.identity.as_ref().map(|identity| identity.id);
        for (id, log) in &drive.journals.logs {
            let listed = metadata.and_then(|it| {
                Some(it.drives()[*it.topic(id.topic).ok()?.drives.get(id.index as usize)?].id)
            });
            let rank =
                (listed.is_some() && listed == own, log.state.version, log.state.next, place);
            best.entry(*id).and_modify(|best| *best = rank.max(*best)).or_insert(rank);
        }
    }
    for (place, drive) in drives.iter_mut().enumerate() {
        let has_left = |id: &PartitionId| {
            let (all, topic) = (metadata?.drives(), metadata?.topic(id.topic).ok()?);
            let is_own = |at: &usize| drive.identity.as_ref().map(|it| it.id == all[*at].id);
            let is_stray = topic.strays.get(&id.index).and_then(is_own) == Some(true);
            let is_gone = !log::directory(&drive.path, &topic.name, id.index).exists();
            Some(!is_own(topic.drives.get(id.index as usize)?)? && (is_stray || is_gone))
        };
        let ids = drive.journals.logs.keys().copied();
        let lost =
            Vec::from_iter(ids.filter(|id| best[id].3 != place || has_left(id) == Some(true)));
        drive.superseded.extend(lost);
        drive.journals.logs.retain(|id, _| !drive.superseded.contains(id));
    }
}

pub struct Inventory {
    pub drives: Vec<Drive>,
    /// The index in `drives` of the one that should hold the metadata.
    pub home: Option<usize>,
    pub metadata: Option<Metadata>,
    /// `None` for a broker on its own.
    pub member: Option<Member>,
    pub names: Names,
    pub findings: Vec<Finding>,
    /// Why no repair can be planned.
    pub obstacle: Option<Error>,
}

impl Inventory {
    pub fn new(dirs: &[PathBuf]) -> Result<Inventory> {
        let mut findings = Vec::new();
        let mut drives: Vec<_> =
            dirs.iter().map(|dir| Drive::open(dir, &mut findings)).collect::<Result<_>>()?;
        let home = find_home(&drives)?;
        let path = home.map(|home| drives[home].path.join(METADATA));
        let read = |path: PathBuf| disk::load(&path, disk::parse_metadata);
        let metadata = unless_damaged(path.map(read).transpose(), &mut findings)?.flatten();
        for drive in &mut drives {
            drive.read_journals(metadata.as_ref(), false)?;
            findings.append(&mut drive.journals.findings);
        }
        drop_superseded(&mut drives, metadata.as_ref());
        let names = match &metadata {
            Some(metadata) => Names::of(metadata),
            None => Names::infer(&drives)?,
        };
        let member = home.map(|home| Member::read(&drives[home].path, &mut findings));
        let member = member.transpose()?.flatten();
        let mut inventory =
            Inventory { drives, home, metadata, member, names, findings, obstacle: None };
        inventory.note_missing_drives();
        inventory.check_placement();
        Ok(inventory)
    }

    fn note_missing_drives(&mut self) {
        let identities = || self.drives.iter().filter_map(|drive| drive.identity.as_ref());
        if self.home.is_none() {
            let first = &self.drives[0].path;
            let home = identities().next().map(|identity| PathBuf::from(&identity.home.path));
            let detail = "the drive with the metadata was not given, so segments are matched to \
                          their states by their contents, and a missing one can go unnoticed";
            let path = home.as_ref().unwrap_or(first);
            self.findings.push(Finding::new(Severity::Unchecked, path, detail));
            let missing = home.map(|dir| Error::MissingDrive { dir });
            self.obstacle = missing.or_else(|| Some(Error::unusable(first, NO_HOME)));
        }
        let listed = self.metadata.iter().flat_map(Metadata::drives);
        let absent: Vec<_> = listed.filter(|d| !identities().any(|own| own.id == d.id)).collect();
        if absent.len() > self.drives.len() - identities().count() {
            let is_given =
                |path: &Path| self.drives.iter().any(|d| filesystem::is_same_path(&d.path, path));
            for path in absent.iter().map(|d| Path::new(&d.path)).filter(|path| !is_given(path)) {
                let detail = "this drive of the broker was not given";
                self.findings.push(Finding::new(Severity::Unchecked, path, detail));
            }
        }
    }

    /// Metadata that is whole can still be older than the states, if it came from a backup.
    fn check_placement(&mut self) {
        let (Some(metadata), Some(home)) = (&self.metadata, self.home) else { return };
        let counts: BTreeMap<_, _> = metadata.topics().map(|t| (t.id, t.drives.len())).collect();
        let mut ids = self.drives.iter().flat_map(|drive| drive.journals.logs.keys());
        if ids.any(|id| counts.get(&id.topic).is_some_and(|count| id.index as usize >= *count)) {
            let path = self.drives[home].path.join(METADATA);
            let detail = "it lacks a partition that has records, so it is out of date";
            self.findings.push(Finding::new(Severity::Damaged, &path, detail));
            let remedy = "is out of date; move it away, and repair will rebuild it";
            self.obstacle = Some(Error::unusable(&path, remedy));
        }
    }

    /// A drive's partitions that have a state or a directory, or may have had entries in a gap.
    pub fn partitions<'a>(&'a self, drive: &'a Drive) -> Result<Vec<Partition<'a>>> {
        let Drive { path, journals, .. } = drive;
        let mut ids: BTreeSet<_> = journals.logs.keys().copied().collect();
        let mut partitions = Vec::new();
        for (topic, index) in disk::partitions(path)? {
            match self.names.id(&topic).map(|topic| PartitionId { topic, index }) {
                Some(id) => drop(ids.insert(id)),
                None if self.metadata.is_some() => {}
                None => {
                    let directory = log::directory(path, &topic, index);
                    partitions.push(Partition { topic, index, directory, ..Partition::default() })
                }
            }
        }
        let place = self.place(drive);
        let topics: BTreeMap<_, _> =
            self.metadata.iter().flat_map(Metadata::topics).map(|t| (t.id, t)).collect();
        for topic in topics.values().filter(|_| !journals.gaps.is_empty()) {
            let here = (0..).zip(&topic.drives).filter(|(_, at)| Some(**at) == place);
            ids.extend(here.map(|(index, _)| PartitionId { topic: topic.id, index }));
        }
        for id in ids {
            let (Some(name), index) = (self.names.name(id.topic), id.index) else { continue };
            let (log, placed) = (journals.logs.get(&id), topics.get(&id.topic));
            let is_here = placed.is_none_or(|topic| {
                topic.drives.get(index as usize).is_some_and(|at| place.is_none_or(|p| p == *at))
            });
            if (!is_here || drive.superseded.contains(&id)) && log.is_none() {
                continue;
            }
            let owner = placed.and_then(|topic| topic.shards.get(index as usize).copied());
            let uncertainty = journals.uncertainty(id, owner);
            let is_certain = drive.saved.is_some() && uncertainty.is_none();
            let (id, directory) = (Some(id), log::directory(path, name, index));
            let topic = name.into();
            let partition = Partition { id, topic, index, directory, log, uncertainty, is_certain };
            partitions.push(partition);
        }
        partitions.sort_by(|a, b| (&a.topic, a.index).cmp(&(&b.topic, b.index)));
        Ok(partitions)
    }

    /// A drive's index among those of the metadata. If its identity is damaged, it is the only one
    /// that no other drive claims and that its partitions agree with, or else the one at its path.
    pub fn place(&self, drive: &Drive) -> Option<usize> {
        let metadata = self.metadata.as_ref()?;
        let mut listed = metadata.drives().iter().enumerate();
        if let Some(identity) = &drive.identity {
            return listed.position(|(_, listed)| listed.id == identity.id);
        }
        let topics: BTreeMap<_, _> = metadata.topics().map(|topic| (topic.id, topic)).collect();
        let place_of = |id: &PartitionId| topics.get(&id.topic)?.drives.get(id.index as usize);
        let places: BTreeSet<_> = drive.journals.logs.keys().filter_map(place_of).collect();
        let claimed: BTreeSet<_> =
            self.drives.iter().filter_map(|drive| Some(drive.identity.as_ref()?.id)).collect();
        let fits = |place| places.iter().all(|other| **other == place);
        let free: Vec<_> = listed.filter(|(at, d)| !claimed.contains(&d.id) && fits(*at)).collect();
        let is_home = self.home.is_some_and(|home| self.drives[home].path == drive.path);
        let at_its_path = |(_, listed): &&(usize, &crate::storage::metadata::Drive)| {
            filesystem::is_same_path(listed.path.as_ref(), &drive.path)
        };
        match free[..] {
            // A directory with no partition of this broker may be another broker's.
            [(only, _)] if is_home || !places.is_empty() => Some(only),
            _ => free.iter().find(at_its_path).map(|(place, _)| *place),
        }
    }
}

const NO_HOME: &str = "has neither an identity nor metadata; give all the broker's data \
                       directories, or restore one of those files from a backup";

/// Refuses directories that are not all of one broker.
fn find_home(drives: &[Drive]) -> Result<Option<usize>> {
    check_same_broker(drives)?;
    let is_home = |drive: &Drive| match &drive.identity {
        Some(identity) => identity.id == identity.home.id,
        None => drive.path.join(METADATA).exists(),
    };
    let mut homes = (0..).zip(drives).filter(|(_, drive)| is_home(drive));
    match (homes.next(), homes.next()) {
        (Some((_, first)), Some((_, second))) => Err(Error::unusable(
            &second.path,
            format!("belongs to another broker than {}; leave one out", first.path.display()),
        )),
        (home, _) => Ok(home.map(|(place, _)| place)),
    }
}

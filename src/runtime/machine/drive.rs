//! What a directory is stored on: its file system, and the devices beneath that.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::mounts;
use super::tree::{Tree, name_of};

/// Deeper than any real stack of partitions, volumes and arrays.
const MAX_LAYERS: usize = 8;

/// The storage of one directory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Drive {
    pub dir: PathBuf,
    pub file_system: Option<String>,
    pub mount_point: Option<PathBuf>,
    pub mount_options: Vec<String>,
    /// The block device that is mounted, such as `nvme0n1p2`, `dm-0` or `md127`.
    pub volume: Option<String>,
    /// The whole disks that hold the volume. None for a file system in memory or on the network.
    pub devices: Vec<Device>,
}

/// One whole disk.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Device {
    pub name: String,
    pub model: Option<String>,
    pub numa_node: Option<usize>,
    /// Whether it has a volatile write cache, which a durable write must get past.
    pub write_cache: Option<bool>,
    /// Whether one write can get past the cache without a flush of all of it.
    pub fua: Option<bool>,
    pub rotational: Option<bool>,
    pub logical_block_bytes: Option<u64>,
    /// Its controller's place in `/sys/devices`.
    #[serde(skip)]
    pub path: PathBuf,
}

impl Drive {
    /// The storage of `dir` on this machine. The directory need not exist yet.
    pub fn detect(dir: &Path) -> Drive {
        Drive::read(&Tree::host(), &std::path::absolute(dir).unwrap_or_else(|_| dir.into()))
    }

    pub fn option_that_skips_syncs(&self) -> Option<&str> {
        let skips =
            |it: &&str| ["nobarrier", "barrier=0", "volatile", "fsync=volatile"].contains(it);
        self.mount_options.iter().map(String::as_str).find(skips)
    }

    /// The storage of the absolute path `dir`.
    pub fn read(tree: &Tree, dir: &Path) -> Drive {
        let real = dir.ancestors().find_map(|path| tree.resolve(path)).unwrap_or_default();
        let mounts = mounts::read(tree);
        let Some(mount) = mounts.into_iter().rfind(|mount| real.starts_with(&mount.point)) else {
            return Drive { dir: dir.into(), ..Drive::default() };
        };
        // Btrfs makes up a device number, but names its source.
        let volume = tree.resolve(format!("/sys/dev/block/{}", mount.device)).or_else(|| {
            let node = tree.resolve(Some(&mount.source).filter(|it| it.starts_with("/dev/"))?)?;
            tree.resolve(format!("/sys/class/block/{}", name_of(&node)))
        });
        let mut disks: Vec<_> = volume.iter().flat_map(|it| disks(tree, it, MAX_LAYERS)).collect();
        disks.sort_by_key(|disk| name_of(disk));
        disks.dedup();
        Drive {
            dir: dir.into(),
            file_system: Some(mount.file_system),
            mount_point: Some(mount.point),
            mount_options: mount.options,
            volume: volume.as_deref().map(name_of),
            devices: disks.iter().map(|disk| Device::read(tree, disk)).collect(),
        }
    }

    /// One line, such as `xfs on nvme0n1 (Example SSD; write cache: yes, FUA: yes)`.
    pub fn describe(&self) -> String {
        let file_system = self.file_system.as_deref().unwrap_or("an unknown file system");
        let devices = self.devices.iter().map(Device::describe).collect::<Vec<_>>().join(", ");
        match &self.volume {
            None => file_system.into(),
            Some(volume) if self.devices.iter().any(|device| device.name == *volume) => {
                format!("{file_system} on {devices}")
            }
            Some(volume) => format!("{file_system} on {volume}, on {devices}"),
        }
    }
}

fn disks(tree: &Tree, volume: &Path, layers: usize) -> Vec<PathBuf> {
    let is_partition = tree.text(volume.join("partition")).is_some();
    let whole = volume.parent().filter(|_| is_partition).unwrap_or(volume);
    let parts = tree.list(whole.join("slaves"));
    if parts.is_empty() || layers == 0 {
        return vec![whole.into()];
    }
    let parts = parts.iter().filter_map(|part| tree.resolve(part));
    parts.flat_map(|part| disks(tree, &part, layers - 1)).collect()
}

impl Device {
    fn read(tree: &Tree, disk: &Path) -> Device {
        // With NVMe multipath, the disk is virtual and its paths lead to the controllers.
        let route = tree.list(disk.join("multipath")).iter().find_map(|path| tree.resolve(path));
        let path = route.unwrap_or_else(|| disk.into());
        let node = path.ancestors().find_map(|dir| tree.text(dir.join("numa_node")));
        let queue = |file| tree.text(disk.join("queue").join(file));
        Device {
            name: name_of(disk),
            model: tree.text(disk.join("device/model")),
            numa_node: node.and_then(|node| node.parse().ok()),
            write_cache: queue("write_cache").map(|mode| mode == "write back"),
            fua: queue("fua").map(|flag| flag == "1"),
            rotational: queue("rotational").map(|flag| flag == "1"),
            logical_block_bytes: queue("logical_block_size").and_then(|size| size.parse().ok()),
            path,
        }
    }

    fn describe(&self) -> String {
        let [cache, fua] = [self.write_cache, self.fua]
            .map(|fact| fact.map_or("unknown", |is_so| if is_so { "yes" } else { "no" }));
        let model = self.model.as_ref().map(|model| format!("{model}; ")).unwrap_or_default();
        let node = self.numa_node.map(|node| format!(", NUMA node: {node}")).unwrap_or_default();
        format!("{} ({model}write cache: {cache}, FUA: {fua}{node})", self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::Fixture;
    use super::*;

    #[test]
    fn a_directory_that_does_not_exist_yet_is_on_its_ancestors_partition() {
        let host = Fixture::server(2, 2, 1);
        let disk = host.nvme(0, 1);
        host.write(&format!("{disk}/nvme0n1p2/partition"), "2");
        host.link("/sys/dev/block/259:2", &format!("{disk}/nvme0n1p2"));
        host.write("/my data/file", "");
        host.mount("259:2 / /my\\040data rw,noatime shared:1 - xfs /dev/nvme0n1p2 rw");

        assert_eq!(
            Drive::read(&host.tree(), Path::new("/my data/new/dir")).describe(),
            "xfs on nvme0n1p2, on nvme0n1 (Example SSD; write cache: yes, FUA: yes, NUMA node: 1)"
        );
    }

    #[test]
    fn a_logical_volume_on_an_array_leads_to_every_disk() {
        let host = Fixture::server(2, 2, 1);
        let [array, volume] = ["md0", "dm-3"].map(|it| format!("/sys/devices/virtual/block/{it}"));
        host.link(&format!("{array}/slaves/nvme0n1"), &host.nvme(0, 0));
        host.link(&format!("{array}/slaves/nvme1n1"), &host.nvme(1, 1));
        host.link(&format!("{volume}/slaves/md0"), &array);
        host.link("/sys/class/block/dm-3", &volume);
        host.write("/dev/dm-3", "");
        host.link("/dev/mapper/logs", "/dev/dm-3");
        host.mount("0:44 / / rw - btrfs /dev/mapper/logs rw");

        let drive = Drive::read(&host.tree(), Path::new("/data"));

        let disks: Vec<_> = drive.devices.iter().map(|it| (&*it.name, it.numa_node)).collect();
        assert_eq!(disks, [("nvme0n1", Some(0)), ("nvme1n1", Some(1))]);
        assert_eq!(drive.volume.as_deref(), Some("dm-3"));
    }
}

//! Whether this process can use a device. Sysfs shows a container devices that it was not given.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use railcheck_model::Text;
use railcheck_verbs::{DeviceList, Error};
use rustix::io::Errno;

use super::device::{driver, is_slingshot, port_numbers};
use crate::{reading::Gaps, sysfs};

#[derive(Debug, Default)]
pub(crate) struct Access {
    /// Its place in verbs order.
    pub(super) position: Option<usize>,
    pub(super) unusable: Option<Text>,
    /// The active MTU of each port.
    pub(super) mtus: Vec<(u8, u32)>,
}

/// What is asked of libibverbs, which cannot be pointed at a sysfs tree in a test.
pub(crate) trait Verbs: Send + Sync {
    fn open(&self, device: &str, ports: &[u8], gaps: &mut Gaps) -> Access;
}

pub(super) fn check(folder: &Path, verbs: &dyn Verbs, gaps: &mut Gaps) -> Access {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    // Their libraries bypass verbs, and open a device node of their own.
    if is_slingshot(folder) || driver(folder).is_some_and(|driver| driver == "hfi1") {
        let node = Path::new("/dev").join(&*name);
        let unusable = node.metadata().err().map(|error| format!("{}: {error}", node.display()));
        return Access { unusable: unusable.map(Text::from), ..Access::default() };
    }
    verbs.open(&name, &port_numbers(folder).unwrap_or_default(), gaps)
}

/// Loaded only if there is a device to ask about.
#[derive(Default)]
pub(crate) struct Libibverbs(OnceLock<Result<DeviceList, Error>>);

impl Verbs for Libibverbs {
    fn open(&self, name: &str, ports: &[u8], gaps: &mut Gaps) -> Access {
        let list = match self.0.get_or_init(DeviceList::new) {
            Ok(list) => list,
            Err(error) => {
                return Access { unusable: Some(explain(name, error).into()), ..Access::default() };
            }
        };
        let position = list.names().position(|listed| listed == name);
        let mut access = Access { position, ..Access::default() };
        match list.open(name) {
            Ok(device) => access.mtus.extend(ports.iter().filter_map(|&port| {
                Some((port, gaps.keep(format!("MTU of {name}:{port}"), device.active_mtu(port))??))
            })),
            Err(error) => access.unusable = Some(explain(name, &error).into()),
        }
        access
    }
}

/// libibverbs passes over a device in silence, so look for the reason.
fn explain(name: &str, error: &Error) -> String {
    if let Error::NoLibrary(_) = error {
        return error.to_string();
    }
    let Some(node) = verbs_file(name) else {
        return format!("{error}; the ib_uverbs module may not be loaded");
    };
    match (File::options().read(true).write(true).open(&node), error) {
        (Err(cause), _) => format!("cannot open {}: {}", node.display(), obstacle(&cause)),
        (Ok(_), Error::NotListed) => "libibverbs has no provider library for it".into(),
        (Ok(_), _) => error.to_string(),
    }
}

pub(crate) fn verbs_file(name: &str) -> Option<PathBuf> {
    let class = Path::new(crate::SYS).join("class/infiniband_verbs");
    let serves_it = |node: &Text| {
        sysfs::text(class.join(node).join("ibdev")).is_ok_and(|device| device == name)
    };
    let node = sysfs::names(&class).unwrap_or_default().into_iter().find(serves_it)?;
    Some(Path::new("/dev/infiniband").join(node))
}

fn obstacle(cause: &io::Error) -> String {
    match Errno::from_io_error(cause) {
        Some(Errno::NOENT) => "it does not exist; a container must be given /dev/infiniband".into(),
        Some(Errno::ACCESS) => "its permissions shut this user out".into(),
        Some(Errno::PERM) => {
            "the job's cgroup forbids it, or another network namespace owns it".into()
        }
        _ => cause.to_string(),
    }
}

//! The command's view of the file system: the caller's own, less what would let it out or show it a secret.

mod kernel;
mod seal;
mod table;
mod tree;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::mount::{MountAttrFlags, MountFlags, MountPropagationFlags, mount_change, mount_remount};

use self::kernel::Devices;
use self::seal::{Seal, Sealer};
pub(crate) use self::table::MountTable;
use self::tree::{READ_ONLY, Tree, handle};
use crate::error::{Error, Step};
use crate::plan::{Files, SHARED};
use crate::system::process::restrict_mounts;

/// File systems through which root steers the kernel, or which show the host's processes.
const KERNEL_VIEWS: &[&str] =
    &["proc", "sysfs", "cgroup", "cgroup2", "debugfs", "tracefs", "securityfs", "binfmt_misc"];

/// ssh refuses an included file unless root or the user owns it, and in the sandbox root's files are nobody's.
const SSH_INCLUDES: &str = "/etc/ssh/ssh_config.d";

const MASKED_PROC: &str = "A container that masks parts of /proc forbids this. Start Docker or Podman with \
    `--security-opt systempaths=unconfined`, or use `outgate lockdown` there.";

/// The view, once built. It signals `POLLPRI` when a mount has come or gone.
pub(crate) struct View {
    sealer: Sealer,
    seals: Vec<(PathBuf, Seal)>,
    changes: File,
}

impl View {
    /// Rearranges this process's new mount namespace. `sockets` are hidden too, if they exist now.
    pub(crate) fn build(files: &Files, sockets: &[PathBuf]) -> Result<Self, Error> {
        let folder = std::env::current_dir().step("find the working directory")?;
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).step("make mounts private")?;
        let seals = seals(files, &folder).step("read the mount table")?;
        if let Some((path, _)) = seals.iter().find(|(path, seal)| *seal == Seal::Hidden && contains(path, &folder)) {
            let (folder, path) = (folder.display(), path.display());
            return Err(Error(format!(
                "the working directory {folder} is in {path}, which is hidden from the command"
            )));
        }

        let devices = Devices::copy().step("copy the devices (run needs Linux 5.12)")?;
        let mut shared = Vec::new();
        for (name, path) in &files.shared {
            let copy = Tree::copy(path).and_then(|copy| copy.with(READ_ONLY));
            shared.push((name, copy.step(format_args!("share {}", path.display()))?));
        }
        limit_writing(files.writable.as_deref())?;
        kernel::protect_sys().step("make /sys read-only")?;
        kernel::mount_proc().step("mount /proc").map_err(|error| error.with_remedy(MASKED_PROC))?;
        devices.mount().step("mount /dev")?;
        let mut sealer = share(shared).step(format_args!("mount {SHARED}"))?;

        for path in foreign_files(SSH_INCLUDES) {
            // One that we cannot read, ssh cannot either.
            sealer.adopt(&path).ok();
        }
        for path in sockets.iter().filter(|path| path.metadata().is_ok_and(|found| found.file_type().is_socket())) {
            sealer.seal(&folder.join(path), Seal::Hidden).step(format_args!("hide {}", path.display()))?;
        }
        let changes = File::open(table::MOUNTINFO).step("watch the mount table")?;
        let mut view = Self { sealer, seals, changes };
        view.reseal()?;
        // The working directory still refers to the mounts underneath.
        std::env::set_current_dir(&folder).step(format_args!("enter {} in the sandbox", folder.display()))?;
        Ok(view)
    }

    /// Seals whatever is not sealed. A seal falls off when a process outside replaces the file.
    pub(crate) fn reseal(&mut self) -> Result<(), Error> {
        self.seals
            .iter()
            .try_for_each(|(path, seal)| self.sealer.seal(path, *seal).step(format_args!("protect {}", path.display())))
    }
}

impl AsFd for View {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }
}

/// Every absolute path to seal, with those that bind mounts make of it.
fn seals(files: &Files, folder: &Path) -> io::Result<Vec<(PathBuf, Seal)>> {
    let table = MountTable::read()?;
    let mut seals = Vec::new();
    for (paths, seal) in [(&files.read_only, Seal::ReadOnly), (&files.hidden, Seal::Hidden)] {
        for path in paths.iter().map(|path| folder.join(path)) {
            seals.extend(table.aliases(&path).into_iter().flatten().map(|alias| (alias, seal)));
            seals.push((path, seal));
        }
    }
    let strays =
        table.points_of(KERNEL_VIEWS).filter(|point| !point.starts_with("/proc") && !point.starts_with("/sys"));
    seals.extend(strays.map(|point| (point.to_owned(), Seal::Hidden)));
    Ok(seals)
}

fn contains(outer: &Path, inner: &Path) -> bool {
    outer.canonicalize().is_ok_and(|outer| inner.starts_with(outer))
}

fn limit_writing(writable: Option<&[PathBuf]>) -> Result<(), Error> {
    let root = handle("/").step("open /")?;
    // Without NOSUID, a program that has file capabilities, such as ping, could not be started at all.
    let inert = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
    restrict_mounts(&root, inert).step("switch off devices and set-user-ID programs")?;
    let Some(writable) = writable.filter(|paths| !paths.iter().any(|path| contains(path, Path::new("/")))) else {
        return Ok(());
    };
    let step = |path: &Path| format!("keep {} writable", path.display());
    let copies: Result<Vec<_>, _> = writable.iter().map(|path| Tree::copy(path).step(step(path))).collect();
    let copies = copies?;
    restrict_mounts(&root, READ_ONLY).step("make the file system read-only")?;
    // Absolute, because the working directory lies under the copies that are already attached.
    let attach = |path: &Path, copy: Tree| copy.attach(std::path::absolute(path)?);
    writable.iter().zip(copies).try_for_each(|(path, copy)| attach(path, copy).step(step(path)))
}

/// Mounts the shared folder, over the stage that the sealer works on.
fn share(files: Vec<(&String, Tree)>) -> io::Result<Sealer> {
    fs::create_dir(SHARED)?;
    kernel::memory(SHARED, c"mode=700")?;
    let sealer = Sealer::new(handle(SHARED)?)?;
    kernel::memory(SHARED, c"mode=755")?;
    for (name, copy) in files {
        let path = Path::new(SHARED).join(name);
        File::create(&path)?;
        copy.attach(path)?;
    }
    for folder in [SHARED, "/dev"] {
        mount_remount(folder, MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV, "")?;
    }
    Ok(sealer)
}

fn foreign_files(folder: &str) -> impl Iterator<Item = PathBuf> {
    let user = rustix::process::getuid().as_raw();
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(move |path| path.metadata().is_ok_and(|found| found.is_file() && found.uid() != user))
}

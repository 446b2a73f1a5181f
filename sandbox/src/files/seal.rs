//! Hiding a path or making it read-only, so that it stays that way: every folder and link on the way to it is
//! pinned, and the command cannot move it aside and put another in its place.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::Errno;

use super::tree::{READ_ONLY, Tree};
use crate::bounds;

const BLANK_FILE: &str = "file";
const BLANK_FOLDER: &str = "folder";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Seal {
    Hidden,
    ReadOnly,
}

pub(super) struct Sealer {
    /// A private file system, which another mount covers so that only this descriptor reaches it.
    stage: OwnedFd,
    entries: usize,
    /// By device and inode, since a process outside may put another folder at the same path.
    pinned: HashSet<(u64, u64)>,
}

impl Sealer {
    pub(super) fn new(stage: OwnedFd) -> io::Result<Self> {
        rustix::fs::mkdirat(&stage, BLANK_FOLDER, Mode::empty())?;
        rustix::fs::mknodat(&stage, BLANK_FILE, FileType::RegularFile, Mode::empty(), 0)?;
        Ok(Self { stage, entries: 0, pinned: HashSet::new() })
    }

    /// Seals an absolute path, unless it is sealed already or the command could not reach it either.
    pub(super) fn seal(&mut self, path: &Path, seal: Seal) -> io::Result<()> {
        match self.try_seal(path, seal) {
            Err(error) if is_out_of_reach(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// Covers a file with a copy that the command's user owns.
    pub(super) fn adopt(&mut self, path: &Path) -> io::Result<()> {
        let (content, name) = (std::fs::read(path)?, self.new_name());
        let copy =
            rustix::fs::openat(&self.stage, &name, OFlags::CREATE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::RUSR)?;
        File::from(copy).write_all(&content)?;
        Tree::copy_at(&self.stage, &name)?.with(READ_ONLY)?.attach(path)
    }

    fn try_seal(&mut self, path: &Path, seal: Seal) -> io::Result<()> {
        let (target, way) = resolve(path)?;
        way.iter().filter(|step| **step != target).try_for_each(|step| self.pin(step))?;
        let target = exactly(&target)?;
        let found = rustix::fs::fstat(&target)?;
        let cover = match seal {
            Seal::Hidden if found.st_dev == rustix::fs::fstat(&self.stage)?.st_dev => return Ok(()),
            Seal::Hidden => Tree::copy_at(&self.stage, blank_for(found.st_mode))?,
            Seal::ReadOnly if rustix::fs::fstatvfs(&target)?.f_flag.contains(StatVfsMountFlags::RDONLY) => {
                return Ok(());
            }
            Seal::ReadOnly => Tree::copy_at(&target, "")?,
        };
        cover.with(READ_ONLY)?.attach_at(target, "").map(drop)
    }

    /// The kernel refuses to rename or remove anything that has a mount on it, through whichever path. Mounting on
    /// a copy in the stage pins the original without a boundary that `rename` and `link` could not cross.
    fn pin(&mut self, path: &Path) -> io::Result<()> {
        let original = File::from(exactly(path)?);
        let found = original.metadata()?;
        if !self.pinned.insert((found.dev(), found.ino())) {
            return Ok(());
        }
        let (name, blank) = (self.new_name(), blank_for(found.mode()));
        match blank {
            BLANK_FOLDER => rustix::fs::mkdirat(&self.stage, &name, Mode::empty())?,
            _ => rustix::fs::mknodat(&self.stage, &name, FileType::RegularFile, Mode::empty(), 0)?,
        }
        let copy = Tree::copy_at(original, "")?.attach_at(&self.stage, &name)?;
        Tree::copy_at(&self.stage, blank)?.attach_at(copy, "").map(drop)
    }

    fn new_name(&mut self) -> String {
        self.entries += 1;
        self.entries.to_string()
    }
}

fn blank_for(mode: u32) -> &'static str {
    if FileType::from_raw_mode(mode) == FileType::Directory { BLANK_FOLDER } else { BLANK_FILE }
}

fn is_out_of_reach(error: &io::Error) -> bool {
    [Errno::NOENT, Errno::NOTDIR, Errno::ACCESS, Errno::LOOP].map(Some).contains(&Errno::from_io_error(error))
}

/// Opens a resolved path without following any link, so that a running command cannot redirect a mount.
fn exactly(path: &Path) -> io::Result<OwnedFd> {
    let how = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, how, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// Where an absolute path leads, and every folder and link that it passes.
fn resolve(path: &Path) -> io::Result<(PathBuf, Vec<PathBuf>)> {
    let (mut here, mut ahead) = (PathBuf::new(), path.to_owned());
    let (mut way, mut links) = (Vec::new(), 0);
    loop {
        let mut components = ahead.components();
        let Some(component) = components.next() else { return Ok((here, way)) };
        let mut rest = components.as_path().to_owned();
        match component {
            Component::ParentDir => drop(here.pop()),
            Component::Normal(name) => {
                let next = here.join(name);
                if next.symlink_metadata()?.is_symlink() {
                    links += 1;
                    rest = next.read_link()?.join(rest);
                } else {
                    here.clone_from(&next);
                }
                way.push(next);
            }
            Component::RootDir => here = "/".into(),
            Component::CurDir | Component::Prefix(_) => {}
        }
        if links > bounds::LINKS {
            return Err(Errno::LOOP.into());
        }
        ahead = rest;
    }
}

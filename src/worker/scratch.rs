//! The files in the scratch folder, and what a stage does when their disk is full or fails.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use rustix::fs::{Access, access};
use tempfile::NamedTempFile;
use tokio::time::Instant;

use super::backoff::Backoff;
use super::health::Activity;
use super::services::Services;
use crate::spill::{Disk, Scratch};
use crate::{Error, Result};

pub const SERVICE: &str = "Scratch";
const PREFIX: &str = "tidemark-state-";

/// The file is made by the first write, so a worker whose state fits in memory needs no disk.
pub struct ScratchFile {
    folder: PathBuf,
    file: OnceLock<NamedTempFile>,
}

impl ScratchFile {
    pub fn scratch_in(folder: &Path) -> Scratch {
        Scratch::new(ScratchFile { folder: folder.into(), file: OnceLock::new() }, fastrand::u64(..))
    }

    fn open(&self) -> io::Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file.as_file());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        clear_leftovers(&self.folder);
        let file = NamedTempFile::with_prefix_in(PREFIX, &self.folder)?;
        file.as_file().lock()?;
        Ok(self.file.get_or_init(|| file).as_file())
    }
}

impl Disk for ScratchFile {
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.open()?.write_all_at(bytes, at)
    }

    fn read(&self, at: u64, to: &mut [u8]) -> io::Result<()> {
        self.open()?.read_exact_at(to, at)
    }

    fn shorten(&self, length: u64) {
        self.file.get().map(|file| file.as_file().set_len(length));
    }
}

/// The folder may not be needed for months, so a worker that could not write there says so when it starts.
pub fn prepare(folder: &Path) {
    clear_leftovers(folder);
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    if !nearest.is_dir() || access(nearest, Access::WRITE_OK).is_err() {
        tracing::warn!(
            "cannot write to {}, so this worker will wait if its state passes the `state_budget`; set `scratch` in [worker]",
            folder.display()
        );
    }
}

/// A worker holds a lock on each of its files, so one that can be locked was left by a dead worker.
fn clear_leftovers(folder: &Path) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
        {
            std::fs::remove_file(entry.path()).ok();
        }
    }
}

fn unavailable(services: &Services, cause: impl std::fmt::Display) -> Error {
    Error::unavailable(SERVICE, &services.config.worker.scratch.to_string_lossy(), cause)
}

/// The state that was on a disk which has failed a read is loaded again, like any that is lost.
pub fn ensure_no_fault(scratch: &Scratch, services: &Services) -> Result<()> {
    scratch.fault().map_or(Ok(()), |cause| Err(unavailable(services, format!("a read failed: {cause}"))))
}

pub fn flush(scratch: &Scratch, services: &Services) -> Result<()> {
    scratch.flush().map_err(|cause| unavailable(services, format!("{cause}; mend that, or set `scratch` in [worker]")))
}

/// Makes a task wait until the disk has taken all that it refused.
#[derive(Default)]
pub struct DiskWait {
    backoff: Backoff,
    retry_at: Option<Instant>,
}

impl DiskWait {
    pub fn activity(&self) -> Option<Activity> {
        self.retry_at.map(|_| Activity::WaitingForScratch)
    }

    pub fn is_waiting(&self) -> bool {
        self.retry_at.is_some()
    }

    /// It must be called after all work on the state, and before any of its outcome is sent.
    pub fn check<'a>(&mut self, all: impl Iterator<Item = &'a Scratch> + Clone, services: &Services) -> Result<()> {
        all.clone().try_for_each(|scratch| ensure_no_fault(scratch, services))?;
        if self.retry_at.is_some_and(|at| at > Instant::now()) {
            return Ok(());
        }
        if let Err(error) = all.into_iter().try_for_each(|scratch| flush(scratch, services)) {
            self.retry_at = Some(Instant::now() + self.backoff.failed(&error, &services.metrics));
        } else if self.retry_at.take().is_some() {
            self.backoff.succeeded();
            services.metrics.succeeded(SERVICE);
        }
        Ok(())
    }
}

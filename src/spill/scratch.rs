//! Room on a disk that may be full or fail.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use super::PieceId;

/// One file.
pub trait Disk: Send + Sync {
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()>;

    fn read(&self, at: u64, to: &mut [u8]) -> io::Result<()>;

    /// Nothing from `length` on is needed any more.
    fn shorten(&self, length: u64);
}

/// The room of one partition's state. Clones share it.
#[derive(Clone)]
pub struct Scratch(Arc<Shared>);

struct Shared {
    disk: Box<dyn Disk>,
    space: Mutex<Space>,
    fault: OnceLock<String>,
}

#[derive(Default)]
struct Space {
    /// Each stretch that is in use has its start and its end here.
    taken: BTreeMap<u64, u64>,
    unwritten: BTreeMap<u64, Vec<u8>>,
    last_id: PieceId,
}

impl Space {
    fn end(&self) -> u64 {
        self.taken.last_key_value().map_or(0, |(_, end)| *end)
    }

    /// The first gap that fits keeps the file short.
    fn take(&mut self, length: u64) -> Range<u64> {
        let ends = [0].into_iter().chain(self.taken.values().copied());
        let gap = ends.zip(self.taken.keys()).find(|(end, next)| *next - end >= length);
        let start = gap.map_or(self.end(), |(end, _)| end);
        self.taken.insert(start, start + length);
        start..start + length
    }
}

impl Scratch {
    /// `seed` must be random, so that no two owners of a partition give one id to different pieces.
    pub fn new(disk: impl Disk + 'static, seed: u64) -> Scratch {
        let space = Space { last_id: seed, ..Space::default() }.into();
        Scratch(Arc::new(Shared { disk: Box::new(disk), space, fault: OnceLock::new() }))
    }

    fn space(&self) -> MutexGuard<'_, Space> {
        self.0.space.lock().expect("no holder panics")
    }

    /// Returns how long the file is.
    pub fn bytes(&self) -> u64 {
        self.space().end()
    }

    /// Says why a read has failed, if one has. All that was computed since must then be thrown away.
    pub fn fault(&self) -> Option<&str> {
        self.0.fault.get().map(String::as_str)
    }

    /// Writes what the disk has refused so far. Until that succeeds, the state must not grow.
    pub fn flush(&self) -> io::Result<()> {
        let unwritten = &mut self.space().unwritten;
        while let Some(first) = unwritten.first_entry() {
            self.0.disk.write(*first.key(), first.get())?;
            first.remove();
        }
        Ok(())
    }

    pub(super) fn new_id(&self) -> PieceId {
        let space = &mut *self.space();
        space.last_id = space.last_id.wrapping_add(1);
        space.last_id
    }

    /// Returns where the bytes are.
    pub(super) fn put(&self, bytes: Vec<u8>) -> u64 {
        let space = &mut *self.space();
        let at = space.take(bytes.len() as u64).start;
        if !space.unwritten.is_empty() || self.0.disk.write(at, &bytes).is_err() {
            space.unwritten.insert(at, bytes);
        }
        at
    }

    /// Reads a part of what was put `at` some place, and returns whether it `is_intact`.
    pub(super) fn read(
        &self,
        at: u64,
        part: Range<usize>,
        to: &mut Vec<u8>,
        is_intact: impl Fn(&[u8]) -> bool,
    ) -> bool {
        to.resize(part.len(), 0);
        if let Some(bytes) = self.space().unwritten.get(&at) {
            to.copy_from_slice(&bytes[part]);
            return true;
        }
        let fault = match self.0.disk.read(at + part.start as u64, to) {
            Ok(()) if is_intact(to) => return true,
            Ok(()) => "it returned other bytes than were written".into(),
            Err(cause) => cause.to_string(),
        };
        self.0.fault.set(fault).ok();
        false
    }

    pub(super) fn free(&self, at: u64) {
        let space = &mut *self.space();
        space.unwritten.remove(&at);
        space.taken.remove(&at);
        if space.end() <= at {
            self.0.disk.shorten(space.end());
        }
    }
}

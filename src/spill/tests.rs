use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use super::*;

/// Clones share the file.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<MemoryFile>>);

#[derive(Default)]
pub struct MemoryFile {
    pub bytes: Vec<u8>,
    pub is_full: bool,
}

impl MemoryDisk {
    pub fn file(&self) -> MutexGuard<'_, MemoryFile> {
        self.0.lock().unwrap()
    }
}

impl Disk for MemoryDisk {
    fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let (file, end) = (&mut *self.file(), at as usize + bytes.len());
        if file.is_full {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.bytes.resize(file.bytes.len().max(end), 0);
        file.bytes[at as usize..end].copy_from_slice(bytes);
        Ok(())
    }

    fn read(&self, at: u64, to: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.file().bytes.get(at as usize..).unwrap_or_default(), to)
    }

    fn shorten(&self, length: u64) {
        self.file().bytes.truncate(length as usize);
    }
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch::new(MemoryDisk::default(), 0)
    }
}

fn keep_newest(key: &[u8], values: &[&[u8]], _: bool, to: &mut RunWriter<'_>) {
    to.push(key, values[0]);
}

#[test]
fn runs_agree_with_a_plain_map_through_merges_restores_and_a_full_disk() {
    for seed in 0..20 {
        let (random, disk) = (&mut fastrand::Rng::with_seed(seed), MemoryDisk::default());
        let scratch = Scratch::new(disk.clone(), 0);
        let (mut runs, mut plain) = (SortedRuns::<true>::default(), BTreeMap::<Vec<u8>, Vec<u8>>::new());
        let text =
            |random: &mut fastrand::Rng, most| (0..random.usize(..most)).map(|_| random.u8(..4)).collect::<Vec<_>>();
        for _ in 0..400 {
            match random.u8(..12) {
                0 | 1 => {
                    let new: BTreeMap<_, _> =
                        (0..random.u8(..40)).map(|_| (text(random, 6), text(random, 30))).collect();
                    runs.add_run(&scratch, |run| new.iter().for_each(|(key, value)| run.push(key, value)));
                    plain.extend(new);
                }
                2..=4 => _ = runs.merge_step(&scratch, keep_newest),
                5..=7 => {
                    assert_eq!(runs.first_key(), plain.keys().next().map(Vec::as_slice), "seed {seed}");
                    plain.pop_first().into_iter().for_each(|(key, _)| runs.pop(&key));
                }
                8 => {
                    let restored: SortedRuns<true> =
                        postcard::from_bytes(&postcard::to_stdvec(&runs).unwrap()).unwrap();
                    runs.pieces()
                        .zip(restored.pieces())
                        .for_each(|(old, new)| new.fill(old.contents().unwrap(), &scratch));
                    runs = restored;
                }
                9 => {
                    disk.file().is_full = random.bool();
                    assert!(scratch.flush().is_ok() || disk.file().is_full);
                }
                _ => {}
            }
            let key = text(random, 6);
            assert_eq!(runs.get(&key).next(), plain.get(&key).map(Vec::as_slice), "seed {seed}");
        }
        while runs.merge_step(&scratch, keep_newest) {}
        assert!(runs.scan(Bytes::new()).count() < 12 && scratch.fault().is_none(), "seed {seed}");
        drop(runs);
        assert_eq!((scratch.bytes(), disk.file().bytes.len()), (0, 0));
    }
}

#[test]
fn a_changed_or_lost_byte_is_a_fault() {
    let damages: [fn(&mut Vec<u8>); 2] = [|file| file[3] ^= 1, Vec::clear];
    for damage in damages {
        let (disk, mut runs) = (MemoryDisk::default(), SortedRuns::<true>::default());
        let scratch = Scratch::new(disk.clone(), 0);
        runs.add_run(&scratch, |run| run.push(b"k", b"value"));
        damage(&mut disk.file().bytes);
        assert!(runs.get(b"k").next().is_none() && scratch.fault().is_some());
        assert!(runs.pieces().all(|piece| piece.contents().is_none()));
    }
}

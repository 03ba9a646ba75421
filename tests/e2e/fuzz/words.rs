//! Chooses among the words that were read from a rank, and what to put in their place.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fastrand::Rng;

/// The ledger's slots are aligned to this, and at most three times as long.
const LINE: u64 = 64;

/// One read of a target's memory.
pub struct Read {
    callers: Vec<usize>,
    address: u64,
    bytes: Vec<u8>,
}

#[derive(Debug)]
pub struct Patch {
    address: u64,
    width: usize,
    value: u64,
}

#[derive(Clone, Copy)]
struct Word {
    address: u64,
    width: usize,
    value: u64,
}

/// What was read from one rank.
pub struct Trace {
    /// By the code that read them, so that a field that is read once is mutated as often as all the
    /// items of a pool together.
    by_reader: Vec<Vec<Word>>,
    /// For each of those, a number that it has in every run.
    names: Vec<u64>,
    /// Every value that could be an address.
    pointers: Vec<u64>,
    /// The ledger's records by their addresses, each with its seal first.
    sealed: BTreeMap<u64, Vec<u64>>,
}

impl Read {
    pub fn new(callers: Vec<usize>, address: u64, bytes: &[u8]) -> Self {
        Self {
            callers,
            address,
            bytes: bytes.into(),
        }
    }

    fn words(&self) -> impl Iterator<Item = Word> {
        let chunks = (0..).zip(self.bytes.chunks(8));
        chunks.map(|(index, chunk)| Word {
            address: self.address + 8 * index,
            width: chunk.len(),
            value: (chunk.iter()).rfold(0, |high, &byte| high << 8 | u64::from(byte)),
        })
    }

    fn sealed_records(&self) -> impl Iterator<Item = (u64, Vec<u64>)> {
        let is_table = self.address.is_multiple_of(LINE) && self.bytes.len() >= LINE as usize;
        let words = self.words().take_while(|_| is_table);
        let words: Vec<_> = words.map(|word| word.value).collect();
        (0..words.len()).step_by(8).filter_map(move |start| {
            let mut slots = (1..=3).filter_map(|lines| words.get(start..start + 8 * lines));
            let slot = slots.find(|slot| slot[0] != 0 && slot[0] == seal_of(slot))?;
            Some((self.address + 8 * start as u64, slot.into()))
        })
    }
}

/// A slot's padding is zero, and adds nothing to its seal.
fn seal_of(slot: &[u64]) -> u64 {
    let words: [u64; 23] = std::array::from_fn(|at| slot.get(at + 1).copied().unwrap_or(0));
    ledger::seal_of(&words)
}

impl Patch {
    /// Alters whatever part of it lies in a copy of the memory at `start`.
    pub fn apply(&self, start: u64, copy: &mut [u8]) {
        let offset = self.address.wrapping_sub(start) as usize;
        if offset.wrapping_add(8) < copy.len() + 8 {
            for (index, &byte) in self.value.to_le_bytes()[..self.width].iter().enumerate() {
                if let Some(place) = copy.get_mut(offset.wrapping_add(index)) {
                    *place = byte;
                }
            }
        }
    }
}

fn pick<T: Copy>(all: &[T], rng: &mut Rng) -> T {
    all[rng.usize(..all.len())]
}

impl Trace {
    pub fn new(reads: Vec<Read>) -> Self {
        let sealed: BTreeMap<_, _> = reads.iter().flat_map(Read::sealed_records).collect();
        let (mut places, mut by_reader) = (HashMap::new(), Vec::<Vec<Word>>::new());
        for read in &reads {
            let mut record = None;
            for word in read.words() {
                record = sealed.get(&word.address).map(|_| word.address).or(record);
                // Each field of a record has a decoder of its own. Other blocks are mostly unused.
                let field = record.map(|start| (word.address - start) % (3 * LINE));
                let key = (
                    &read.callers,
                    read.bytes.len() > 8 && word.value == 0,
                    field,
                );
                let place = *places.entry(key).or_insert(by_reader.len());
                by_reader.resize_with(by_reader.len().max(place + 1), Vec::new);
                by_reader[place].push(word);
            }
        }
        let values = by_reader.iter().flatten().map(|word| word.value);
        let pointers: BTreeSet<_> = values
            .filter(|it| (1 << 16..1 << 47).contains(it))
            .collect();
        let mut names = vec![0; by_reader.len()];
        for (key, place) in places {
            names[place] = BuildHasherDefault::<DefaultHasher>::new().hash_one(key);
        }
        Self {
            names,
            pointers: pointers.into_iter().collect(),
            by_reader,
            sealed,
        }
    }

    pub fn has_seals(&self) -> bool {
        !self.sealed.is_empty()
    }

    pub fn mutate(&self, count: usize, rng: &mut Rng) -> Vec<Patch> {
        let mut patches = Vec::new();
        let mut reader = 0;
        for index in 0..count {
            // Checks compare fields that are read close together, such as a length and a capacity.
            reader = match index > 0 && rng.bool() {
                true => (reader + rng.usize(..4)) % self.by_reader.len(),
                false => self.choose_reader(rng),
            };
            patches.extend(self.mutate_one(&self.by_reader[reader], &mut rng.fork()));
        }
        // Without this, the reader would see a half-written record and no more.
        if rng.u8(..8) > 0 {
            patches.extend(self.new_seals(&patches));
        }
        patches
    }

    /// By lot and not by place, so that a seed makes the same choice in a job that was paused at
    /// another instruction, and has a few readers more or fewer.
    fn choose_reader(&self, rng: &mut Rng) -> usize {
        let salt = rng.u64(..);
        let lot = |&place: &usize| Rng::with_seed(self.names[place] ^ salt).u64(..);
        (0..self.names.len()).max_by_key(lot).unwrap()
    }

    fn mutate_one(&self, kin: &[Word], rng: &mut Rng) -> Vec<Patch> {
        let (mut word, other) = (pick(kin, rng), pick(kin, rng));
        if word.width == 8 && rng.u8(..5) == 0 {
            let half = rng.u64(..2);
            (word.address, word.width) = (word.address + 4 * half, 4);
            word.value >>= 32 * half;
        }
        let put = |at: Word, value| Patch {
            address: at.address,
            width: at.width,
            value,
        };
        let bits = 8 * word.width as u32;
        let value = match rng.u8(..14) {
            0 => 0,
            1 => rng.u64(..20),
            2 => rng.u64(1..4).wrapping_neg(),
            3 => word.value.wrapping_add(1),
            4 => word.value.wrapping_sub(1),
            5 => word.value ^ 1 << rng.u32(..bits),
            6 => (1 << (bits - 1)) - rng.u64(..2),
            7 => (1 << rng.u32(..bits.min(32))) - rng.u64(..2),
            8 => word
                .value
                .wrapping_add(pick(&[-64_i64, -8, 8, 64], rng) as u64),
            // A link to itself, and one to the object that it is in.
            9 => word.address,
            10 => {
                let after = self.pointers.partition_point(|&it| it <= word.address);
                self.pointers[after.saturating_sub(1)]
            }
            11 => pick(&self.pointers, rng),
            // In a list, the same field of another item makes a cycle or a shortcut.
            12 => other.value,
            _ => return vec![put(word, other.value), put(other, word.value)],
        };
        vec![put(word, value)]
    }

    fn new_seals(&self, patches: &[Patch]) -> Vec<Patch> {
        let reseal = |patch: &Patch| {
            let (&address, slot) = self.sealed.range(..=patch.address).next_back()?;
            let mut bytes: Vec<_> = slot.iter().flat_map(|word| word.to_le_bytes()).collect();
            patches.iter().for_each(|it| it.apply(address, &mut bytes));
            let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            Some(Patch {
                address,
                width: 8,
                value: seal_of(&words.collect::<Vec<_>>()),
            })
        };
        patches.iter().filter_map(reseal).collect()
    }
}

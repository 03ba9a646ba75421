//! Workers in made-up memory, whole and damaged.

use std::collections::HashMap;

use super::*;

const WORKER: Address = Address(0x1_0000);
const POOL_DATA: Address = Address(0x2_0000);
const CHUNK: Address = Address(0x3_0000);
const QUEUES: Address = Address(0x4_0000);
const OPERATIONS: Address = Address(0x5_0000);

/// Zero wherever nothing was written.
#[derive(Default)]
struct Bytes(HashMap<Address, u8>);

impl Memory for Bytes {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        for (offset, byte) in (0..).zip(buffer) {
            *byte = self.0.get(&(address + offset)).copied().unwrap_or(0);
        }
        Ok(())
    }
}

impl Bytes {
    fn set(&mut self, address: Address, value: u64) {
        let places = (0..).map(|offset| address + offset);
        self.0.extend(places.zip(value.to_ne_bytes()));
    }
}

/// Reads a worker that has no requests and no messages, after `damage`.
fn read(layout: &'static Layout, damage: impl Fn(&mut Bytes)) -> Result<Worker, Missing> {
    let mut memory = Bytes::default();
    memory.set(WORKER + layout.worker.requests + 8, POOL_DATA.0);
    memory.set(POOL_DATA + layout.pool.operations, OPERATIONS.0);
    memory.set(POOL_DATA + layout.pool.element_size, 448);
    memory.set(POOL_DATA + layout.pool.alignment, 64);
    memory.set(WORKER + layout.worker.queues, QUEUES.0);
    let hashed = (0..1024).map(|index| QUEUES + index * 24);
    for queue in hashed.chain([WORKER + layout.worker.wildcard_queue]) {
        memory.set(queue + 8, queue.0);
    }
    let unexpected = WORKER + layout.worker.unexpected;
    memory.set(unexpected, unexpected.0);
    memory.set(unexpected + 8, unexpected.0);
    damage(&mut memory);
    let ucx = Ucx {
        layout,
        request_pool_operations: OPERATIONS,
    };
    ucx.worker(&memory, WORKER)
}

#[test]
fn a_damaged_worker_is_a_gap_and_not_an_empty_one() {
    for layout in LAYOUTS.iter() {
        let whole = read(layout, |_| {}).unwrap();
        assert!(whole.requests.is_empty() && whole.unexpected.is_empty());
        let reason = |words: &[(Address, u64)]| {
            let damage = |memory: &mut Bytes| words.iter().for_each(|&(at, to)| memory.set(at, to));
            read(layout, damage).err().unwrap().to_string()
        };
        assert!(reason(&[(POOL_DATA + layout.pool.operations, 1)]).contains("unknown way"));
        assert!(reason(&[(POOL_DATA + layout.pool.alignment, 0)]).contains("damaged"));
        let half_linked = (WORKER + layout.worker.unexpected + 8, CHUNK.0);
        assert!(reason(&[half_linked]).contains("damaged"));
        let huge_chunk = [
            (POOL_DATA + layout.pool.chunks, CHUNK.0),
            (CHUNK + 16, u32::MAX.into()),
        ];
        assert!(reason(&huge_chunk).contains("more than"));
    }
}

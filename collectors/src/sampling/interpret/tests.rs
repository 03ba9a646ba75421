//! Samples a process that does not exist: our own executable, mapped at a made-up address, and a
//! stack written by hand.

use std::path::PathBuf;
use std::sync::Arc;

use object::{Object, ObjectSection, ObjectSymbol};
use snapshot::{Pid, Rank, Tid};

use super::*;
use crate::arch::Registers;
use crate::binary::{self, FileKey, Source};
use crate::image::{Asleep, Image, Mapping};
use crate::memory::{Address, Memory, MemoryCopy, Unreadable};
use crate::sampling::capture::capture;

/// What is added to the executable's own addresses.
const BIAS: Address = Address(0x10_0000_0000);
const STACK: Address = Address(0x20_0000_0000);

/// No process can have this number.
const PID: Pid = Pid(i32::MAX);

/// By its name, this is MPI's code.
#[allow(unsafe_code)]
// SAFETY: nothing else in a test program has this name.
#[unsafe(export_name = "PMPI_Barrier")]
extern "C" fn barrier() -> u32 {
    std::hint::black_box(0xba221e2)
}

#[derive(Clone)]
struct MadeUp {
    code: Mapping,
    stack: Vec<u8>,
}

impl Memory for MadeUp {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let rest = self.stack.get((address - STACK.0).0 as usize..);
        let bytes = rest.and_then(|rest| rest.get(..buffer.len()));
        buffer.copy_from_slice(bytes.ok_or(Unreadable(address))?);
        Ok(())
    }
}

impl MemoryCopy for MadeUp {
    fn keep(&self, _: Address, _: u64) {}

    fn note_release(&mut self) {}

    fn as_held(&self) -> Box<dyn Memory + '_> {
        Box::new(self.clone())
    }
}

impl Image for MadeUp {
    fn memory(&self) -> Box<dyn MemoryCopy> {
        Box::new(self.clone())
    }

    fn mappings(&self) -> Option<Vec<Mapping>> {
        Some(vec![self.code.clone()])
    }

    fn open(&self, mapping: &Mapping) -> Option<(&'static [u8], Source)> {
        let (bytes, version) = binary::map_version(&mapping.path)?;
        Some((bytes, Source::File(mapping.path.clone(), version)))
    }

    fn root(&self) -> PathBuf {
        "/".into()
    }

    fn own_numbers(&self, threads: &[Thread]) -> Vec<Option<Tid>> {
        threads.iter().map(|thread| Some(thread.tid)).collect()
    }

    fn waiting_in(&self, thread: &Thread) -> Option<Asleep> {
        thread.asleep
    }

    fn regions(&self) -> Vec<crate::image::Region> {
        Vec::new()
    }

    fn context_of(&self, _: &Thread) -> Option<crate::arch::Context> {
        None
    }

    fn in_control_block(&self, _: Tid) -> Option<Address> {
        None
    }

    fn is_still_asleep(&self, _: &Thread) -> bool {
        true
    }

    fn blocked_signals(&self, _: Tid) -> Option<u64> {
        Some(0)
    }
}

#[test]
fn an_image_of_no_live_process_gives_a_stack_and_its_mpi_call() {
    std::hint::black_box(barrier as extern "C" fn() -> u32);
    let path = std::env::current_exe().unwrap();
    let file = object::File::parse(binary::map_version(&path).unwrap().0).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let entry = |name| BIAS + file.symbol_by_name(name).unwrap().address();
    // At its entry, a function has nothing on the stack but its return address.
    let callers = [entry("main") + 1, entry("_start") + 1];
    let image = MadeUp {
        code: Mapping {
            range: BIAS + text.address()..BIAS + text.address() + text.size(),
            offset: text.file_range().unwrap().0,
            key: FileKey {
                device: (-1, -1),
                inode: 1,
            },
            path,
            is_deleted: false,
            is_executable: true,
        },
        stack: callers.iter().flat_map(|it| it.0.to_ne_bytes()).collect(),
    };
    let thread = Thread {
        tid: PID.main_thread(),
        asleep: None,
        state: ThreadState::Stopped(Registers::new(entry("PMPI_Barrier"), STACK)),
    };
    let mut process = RankProcess::new(Rank(0), PID, Arc::new(image));
    process.read_address_space().unwrap();

    let captured = capture(&process, vec![thread], false);
    let sample = interpret(&mut process, captured).unwrap();

    let thread = &sample.threads[0];
    let symbols = thread.frames().iter().filter_map(|frame| frame.symbol());
    assert_eq!(symbols.collect_vec(), ["PMPI_Barrier", "main", "_start"]);
    assert!(thread.has_whole_stack());
    assert_eq!(thread.blocking_call().unwrap().call.name, "MPI_Barrier");
    assert_eq!(thread.call_site().unwrap().return_address, callers[0]);
}

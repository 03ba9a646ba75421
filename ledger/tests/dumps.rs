//! Reads a shared ledger as a core dump would hold it.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::Relaxed;

use mpiwhy_ledger::*;

/// The offsets in the ledger's file that the kernel would dump.
fn dumped() -> Vec<Range<u64>> {
    let (mut parts, mut current) = (Vec::new(), None);
    let hex = |text| u64::from_str_radix(text, 16).unwrap();
    let mappings = fs::read_to_string("/proc/self/smaps").unwrap();
    for line in mappings.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if line.contains("memfd:mpiwhy-ledger") {
            let (start, end) = words[0].split_once('-').unwrap();
            current = Some(hex(words[2])..hex(words[2]) + hex(end) - hex(start));
        } else if words[0] == "VmFlags:" {
            parts.extend(current.take().filter(|_| !words.contains(&"dd")));
        }
    }
    parts
}

#[test]
fn a_dump_holds_all_that_was_written_and_little_else() {
    static LEDGER: Ledger = Ledger::new();
    let add = |context| LEDGER.add_communicator(context, &[0, 1], &[], false);
    let _early: Vec<_> = (0..100).map(add).collect();
    let file = File::open(format!("/proc/self/fd/{}", LEDGER.share().unwrap())).unwrap();
    let _late: Vec<_> = (100..300).map(add).collect();
    let threads: Vec<_> = (1..300).map(|tid| Thread::new(&LEDGER, tid)).collect();
    threads.iter().for_each(Thread::note_progress);
    for thread in [&threads[3], &threads[9]] {
        let log = Log::of(thread);
        (0..100).for_each(|_| _ = log.add("MPI_Wait", None, Packed::OTHER, Need::Unknown));
        let (room, _) = log.room(1000, 1000).unwrap();
        room.iter().for_each(|it| it.store(1, Relaxed));
    }
    for address in 1..1000 {
        let frame = PathFrame::Native(address);
        LEDGER.paths.add_frame(PathId::START, frame).unwrap();
    }

    let parts = dumped();
    let size: u64 = parts.iter().map(|it| it.end - it.start).sum();
    assert!(size < 512 << 10, "{size}");
    let mut page = [0; 4096];
    for offset in (0..size_of::<Ledger>() as u64).step_by(page.len()) {
        file.read_exact_at(&mut page, offset).unwrap();
        let is_dumped = parts.iter().any(|it| it.contains(&offset));
        assert!(is_dumped || page == [0; 4096], "{offset}");
    }
}

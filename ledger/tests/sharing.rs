//! Shares a ledger, and reads it through its file.

use std::fs::File;
use std::os::unix::fs::FileExt;

use mpiwhy_ledger::*;

#[test]
fn the_file_shows_what_was_written_before_and_after_and_takes_no_writes() {
    static LEDGER: Ledger = Ledger::new();
    let version = LEDGER.keep_text("4.1.é and more than there is room for");
    LEDGER.describe_process(&Process {
        library: Text::new("test"),
        library_version: Text::new(version),
        pid: 7,
        phase: Phase::Running,
        rank: Some(0),
        size: 2,
        thread_level: None,
        doorbell: None,
        lists_messages: false,
    });
    let thread = Thread::new(&LEDGER, 7);
    thread.note_progress();
    let _early = LEDGER.add_communicator(1, &[0, 1], &[], false);
    LEDGER.note_helpers([8, 9]);

    let descriptor = LEDGER.share().unwrap();
    assert_eq!(LEDGER.share().unwrap(), descriptor);
    let _late = LEDGER.add_communicator(2, &[0], &[], false);
    thread.note_progress();
    LEDGER.note_trait(Trait::FaultTolerance);

    let path = format!("/proc/self/fd/{descriptor}");
    let file = File::open(&path).unwrap();
    let fetch = |offset, buffer: &mut [u8]| file.read_exact_at(buffer, offset).is_ok();
    let contents = read::contents(&fetch, 0).unwrap();
    let contexts = contents.communicators.records.iter().map(|it| it.context);
    assert_eq!(contexts.collect::<Vec<_>>(), [1, 2]);
    assert_eq!(contents.progress, Some(2));
    assert_eq!(version, "4.1.é and more than there is ro");
    let background = read::background(&fetch, 0).unwrap();
    assert_eq!(background.helpers, [8, 9]);
    assert!(background.has(Trait::FaultTolerance) && !background.has(Trait::OwnHandler));

    let writable = File::options().write(true).open(&path);
    assert!(writable.and_then(|it| it.write_at(b"x", 0)).is_err());
}

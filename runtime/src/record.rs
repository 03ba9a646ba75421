//! This process's ledger.
#![allow(unsafe_code)]

use ledger::{Ledger, Notes, Phase, Process, Text, Thread};

use crate::system;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[unsafe(export_name = "mpiwhy_runtime_ledger")]
pub static LEDGER: Ledger = Ledger::new();

/// Runs as the library is loaded, so that a rank which never reaches `MPI_Init` says so.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn start_ledger() {
        share();
        // Its collectives always synchronize, so strict mode changes only sends.
        LEDGER.set_notes(&Notes {
            strict: ledger::strict_is_requested(),
            ..Notes::default()
        });
        LEDGER.describe_process(&before_init());
    }
    start_ledger
};

/// A failure costs only the readers that may not trace, and they say so.
pub fn share() {
    let _ = LEDGER.share();
}

pub fn before_init() -> Process {
    Process {
        library: Text::new(ledger::RUNTIME),
        library_version: Text::new(VERSION),
        pid: std::process::id(),
        phase: Phase::BeforeInit,
        rank: None,
        size: 0,
        thread_level: None,
        doorbell: None,
        lists_messages: true,
    }
}

pub fn with_thread(action: &mut dyn FnMut(&Thread)) {
    fn new_thread() -> Thread {
        Thread::new(&LEDGER, system::thread_id())
    }
    thread_local!(static THREAD: Thread = new_thread());

    // Exit handlers, where programs often finalize, run after thread-local storage is gone.
    if THREAD.try_with(|thread| action(thread)).is_err() {
        action(&new_thread());
    }
}

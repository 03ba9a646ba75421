//! Ranks spin while they wait, so tests take turns to run them.

use std::cell::RefCell;
use std::fs::File;
use std::rc::{Rc, Weak};
use std::time::Duration;

/// A turn to run spinning ranks. It is a file lock, so it holds across test processes too.
pub(super) struct Turn {
    _lock: File,
}

impl Turn {
    /// A test's jobs share one turn, or two tests could wait for each other.
    pub fn take() -> Rc<Self> {
        thread_local!(static HELD: RefCell<Weak<Turn>> = const { RefCell::new(Weak::new()) });
        HELD.with_borrow_mut(|held| {
            let turn = held
                .upgrade()
                .unwrap_or_else(|| Rc::new(Self::await_free()));
            *held = Rc::downgrade(&turn);
            turn
        })
    }

    /// Needs no deadline, since every holder has one.
    fn await_free() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let turns = (cores / 4).max(3);
        loop {
            for turn in 0..turns {
                let path = format!("{}.turn-{turn}.lock", super::mpiwhy_path());
                let lock = File::create(path).unwrap();
                if lock.try_lock().is_ok() {
                    return Self { _lock: lock };
                }
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

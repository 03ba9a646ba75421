//! The calls that open and close epochs on a window.

use std::ffi::c_int;

use ledger::{COMPLETE_TAG, Epoch, EpochEntry, EpochKind, Need, POST_TAG, Packed, Stage};

use super::{Object, collectives, communicators};
use crate::call::{Call, SUCCESS};
use crate::context::{Context, Signature};
use crate::state::LEDGER;
use crate::window_polls::{self, Step};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Synchronization {
    Fence,
    Lock,
    Unlock,
    Flush,
    FlushLocal,
    LockAll,
    UnlockAll,
    FlushAll,
    FlushLocalAll,
    Post,
    Start,
    Complete,
    Wait,
    Test,
}

/// Some of a window's epochs: one kind, and one peer or any.
#[derive(Clone, Copy)]
struct Epochs<'a> {
    window: &'a Context,
    kind: EpochKind,
    peer: Option<u32>,
}

impl Epochs<'_> {
    /// A rank has at most one lock on a target.
    fn key(self, peer: Option<u32>) -> u64 {
        let kind = match self.kind {
            EpochKind::ExclusiveLock => EpochKind::SharedLock,
            kind => kind,
        };
        (kind as u64) << 32 | u64::from(peer.unwrap_or(u32::MAX))
    }

    fn request(self, call: &Call<'_>, unchecked: bool) {
        let Self { window, kind, peer } = self;
        let epoch = Epoch {
            context: window.id,
            kind,
            peer,
            stage: Stage::Requested,
            unchecked,
            site: call.site,
        };
        window
            .epochs
            .borrow_mut()
            .insert(self.key(peer), EpochEntry::new(&LEDGER, epoch));
    }

    /// Visits each, and removes it unless `keep` says otherwise.
    fn retain(self, mut keep: impl FnMut(&mut EpochEntry) -> bool) {
        let mut epochs = self.window.epochs.borrow_mut();
        let key = self.key(self.peer);
        if self.peer.is_none() {
            epochs.retain(|other, entry| other >> 32 != key >> 32 || keep(entry));
        } else if epochs.get_mut(&key).is_some_and(|entry| !keep(entry)) {
            epochs.remove(&key);
        }
    }

    fn advance(self, stage: Stage) {
        self.retain(|entry| {
            entry.set_stage(stage);
            true
        });
    }

    fn close(self) {
        self.retain(|_| false);
    }

    fn for_peers(self, mut action: impl FnMut(u32)) {
        self.retain(|entry| {
            entry.record().peer.map(&mut action);
            true
        });
    }
}

pub fn synchronize(call: &Call<'_>, what: Synchronization) -> c_int {
    use Synchronization as S;
    let (position, kind) = match what {
        S::Fence => (1, EpochKind::Fence),
        S::Lock if call.arguments.int(0) == call.abi.exclusive_lock => {
            (3, EpochKind::ExclusiveLock)
        }
        S::Lock => (3, EpochKind::SharedLock),
        S::Unlock | S::Flush | S::FlushLocal => (1, EpochKind::SharedLock),
        S::LockAll => (1, EpochKind::LockAll),
        S::UnlockAll | S::FlushAll | S::FlushLocalAll => (0, EpochKind::LockAll),
        S::Post => (2, EpochKind::Exposure),
        S::Start => (2, EpochKind::Access),
        S::Complete => (0, EpochKind::Access),
        S::Wait | S::Test => (0, EpochKind::Exposure),
    };
    let Some(window) = &Object::Window.find(call, call.handle(position)) else {
        return if what == S::Test {
            call.forward()
        } else {
            call.plain()
        };
    };
    let peer = match what {
        S::Lock => Some(window.peer(call.arguments.int(1))),
        S::Unlock | S::Flush | S::FlushLocal => Some(window.peer(call.arguments.int(0))),
        _ => None,
    };
    if peer == Some(None) {
        return call.plain();
    }
    let epochs = Epochs {
        window,
        kind,
        peer: peer.flatten(),
    };
    // Where there is an assertion, it comes before the window.
    let asserts = |mode| call.arguments.int(position - 1) & mode != 0;
    let need = Need::Window {
        context: window.id,
        target: epochs.peer,
    };
    let block = || {
        let _entry = call.enter(need, Packed::OTHER);
        let step = match what {
            S::Fence | S::Post | S::Start | S::Complete | S::Wait | S::Test => {
                return call.conclude(call.forward());
            }
            S::Lock | S::LockAll => Step::Lock {
                exclusive: kind == EpochKind::ExclusiveLock,
            },
            _ => Step::Complete,
        };
        let place = [window.id, epochs.key(epochs.peer), 0];
        match window_polls::make(call, step, place, || call.forward()) {
            SUCCESS => SUCCESS,
            error => call.conclude(error),
        }
    };
    let receive = |tag| epochs.for_peers(|peer| window.count_received(peer, tag, call.site));
    let send = |tag| epochs.for_peers(|peer| window.count_sent(peer, tag, None, call.site));

    match what {
        S::Fence => {
            let _entry = collectives::enter(call, window, Signature::default());
            let code = call.forward();
            epochs.close();
            if !asserts(call.abi.no_succeed) {
                epochs.request(call, false);
                epochs.advance(Stage::Open);
            }
            call.conclude(code)
        }
        S::Lock | S::LockAll | S::Post | S::Start => {
            let unchecked = asserts(call.abi.no_check);
            if matches!(what, S::Lock | S::LockAll) {
                epochs.request(call, unchecked);
            } else {
                let peers = communicators::world_ranks(call, call.arguments.word(0));
                for &peer in peers.as_deref().unwrap_or_default() {
                    Epochs {
                        peer: Some(peer),
                        ..epochs
                    }
                    .request(call, unchecked);
                }
            }
            if what == S::Post {
                send(POST_TAG);
            }
            let code = block();
            let is_own = epochs.peer == call.state.process.rank;
            epochs.advance(if is_own { Stage::Held } else { Stage::Open });
            code
        }
        S::Flush => {
            let code = block();
            epochs.advance(Stage::Held);
            code
        }
        S::FlushAll | S::FlushLocal | S::FlushLocalAll => block(),
        S::Unlock | S::UnlockAll | S::Complete | S::Wait => {
            epochs.advance(Stage::Closing);
            if what == S::Complete {
                send(COMPLETE_TAG);
            }
            let code = block();
            match what {
                S::Complete => receive(POST_TAG),
                S::Wait => receive(COMPLETE_TAG),
                _ => {}
            }
            epochs.close();
            code
        }
        S::Test => {
            let code = call.forward();
            if code == SUCCESS && call.arguments.pointer(1).int(0) == 0 {
                if !call.local.skip_poll() {
                    call.fail_poll(Packed::OTHER, None);
                }
                return code;
            }
            call.note(Need::Unknown, Packed::OTHER);
            receive(COMPLETE_TAG);
            epochs.close();
            call.conclude(code)
        }
    }
}

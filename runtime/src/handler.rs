//! Error handlers.

use std::ffi::c_int;
use std::sync::Mutex;

use crate::abi::{CommHandle, ErrhandlerHandle};
use crate::call::Call;
use crate::comm::Comm;
use crate::error::{Class, Error, Result, codes};
use crate::world::{World, lock};

pub type Callback = extern "C" fn(*mut CommHandle, *mut c_int, ...);

/// Each function that the program has made a handler of, once. So nothing needs to be freed.
static CALLBACKS: Mutex<Vec<Callback>> = Mutex::new(Vec::new());

const ARE_FATAL: ErrhandlerHandle = ErrhandlerHandle(0x141);
const ABORT: ErrhandlerHandle = ErrhandlerHandle(0x142);
const RETURN: ErrhandlerHandle = ErrhandlerHandle(0x143);

#[derive(Clone, Copy, Default)]
pub enum Handler {
    #[default]
    Fatal,
    /// It ends the whole job too, as `MPI_Abort` does.
    Abort,
    Return,
    Program(Callback),
}

impl Handler {
    pub fn of(handle: ErrhandlerHandle) -> Result<Self> {
        let bad = |what| Class::Errhandler.because(format!("the error handler {what}"));
        match handle {
            ARE_FATAL => Ok(Self::Fatal),
            ABORT => Ok(Self::Abort),
            RETURN => Ok(Self::Return),
            ErrhandlerHandle::NULL => Err(bad("is MPI_ERRHANDLER_NULL")),
            _ => (handle.key())
                .and_then(|key| lock(&CALLBACKS).get(key).copied().map(Self::Program))
                .ok_or_else(|| bad("was never made")),
        }
    }

    pub fn handle(self) -> ErrhandlerHandle {
        match self {
            Self::Fatal => ARE_FATAL,
            Self::Abort => ABORT,
            Self::Return => RETURN,
            Self::Program(callback) => {
                let mut known = lock(&CALLBACKS);
                let same = |&it: &Callback| it as usize == callback as usize;
                ErrhandlerHandle::from_key(known.iter().position(same).unwrap_or_else(|| {
                    known.push(callback);
                    known.len() - 1
                }))
            }
        }
    }

    pub fn invoke(self, call: &Call<'_>, mut comm: CommHandle, mut code: c_int) {
        match self {
            Self::Fatal | Self::Abort => {
                let text = codes().text(code).unwrap_or_default();
                let class = codes().class(code).unwrap_or(code);
                let reason = format!("{} was given error code {code}: {text}", call.name);
                // Only the low byte reaches the shell, where this must not look like success.
                let status = c_int::from(class as u8).max(1);
                World::abort(reason.trim_end_matches([':', ' ']), status)
            }
            Self::Return => {}
            Self::Program(callback) => call.thread.interrupt(|| callback(&mut comm, &mut code)),
        }
    }
}

/// A communicator's handler.
#[derive(Default)]
pub struct HandlerSlot(Mutex<Handler>);

impl HandlerSlot {
    pub fn get(&self) -> Handler {
        *lock(&self.0)
    }

    pub fn set(&self, handler: Handler) {
        *lock(&self.0) = handler;
    }
}

/// Gives a call's error to the handler of its communicator, or else to that of `MPI_COMM_SELF`.
/// Returns the code for the call to return.
#[cold]
pub fn raise(call: &mut Call<'_>, error: &Error) -> c_int {
    let alone = || Some((CommHandle::SELF, Comm::of(CommHandle::SELF).ok()?));
    match (call.subject.take().or_else(alone)).map(|(handle, comm)| (handle, comm.handler.get())) {
        None | Some((_, Handler::Fatal | Handler::Abort)) => {
            World::abort(&format!("{}: {error}", call.name), error.class as c_int)
        }
        Some((comm, handler)) => {
            let code = error.code(call.name);
            handler.invoke(call, comm, code);
            code
        }
    }
}

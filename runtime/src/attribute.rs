//! Values that the program caches on communicators and datatypes, and the keyvals that name them.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

use ledger::Thread;

use crate::abi::{CommHandle, DatatypeHandle};
use crate::error::{Class, Error, Result};
use crate::world::lock;

const KEYVAL_INVALID: c_int = 0;

/// Those below are the standard's.
const FIRST_MADE_KEYVAL: c_int = 0x1000;

/// A `void *` of the program's, which is never followed.
pub type Value = usize;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Comm,
    Datatype,
}

/// The object that has the attributes, as its callbacks are given it.
#[derive(Clone, Copy)]
pub struct Owner(Kind, usize);

impl From<CommHandle> for Owner {
    fn from(handle: CommHandle) -> Self {
        Self(Kind::Comm, handle.0)
    }
}

impl From<DatatypeHandle> for Owner {
    fn from(handle: DatatypeHandle) -> Self {
        Self(Kind::Datatype, handle.0)
    }
}

/// A function's address, or one of the two constants. It comes only from a C caller.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CopyCallback(usize);

impl CopyCallback {
    const NULL: usize = 0;
    const DUP: usize = 1;
}

pub type DeleteCallback = Option<extern "C" fn(usize, c_int, Value, Value) -> c_int>;

#[derive(Clone, Copy)]
pub struct Keyval {
    number: c_int,
    kind: Kind,
    copy: CopyCallback,
    delete: DeleteCallback,
    state: Value,
}

/// A number is never given out again, since attributes outlive their freed keyval.
struct Keyvals {
    next: c_int,
    held: BTreeMap<c_int, Keyval>,
}

static KEYVALS: Mutex<Keyvals> = Mutex::new(Keyvals {
    next: FIRST_MADE_KEYVAL,
    held: BTreeMap::new(),
});

impl Keyval {
    pub fn create(
        kind: Kind,
        copy: CopyCallback,
        delete: DeleteCallback,
        state: Value,
    ) -> Result<c_int> {
        let mut keyvals = lock(&KEYVALS);
        let number = keyvals.next;
        let used_up = || Class::Other.because("every keyval has been used");
        keyvals.next = number.checked_add(1).ok_or_else(used_up)?;
        let keyval = Self {
            number,
            kind,
            copy,
            delete,
            state,
        };
        keyvals.held.insert(number, keyval);
        Ok(number)
    }

    pub fn free(kind: Kind, number: &mut c_int) -> Result {
        Self::of(kind, *number)?;
        lock(&KEYVALS).held.remove(number);
        *number = KEYVAL_INVALID;
        Ok(())
    }

    fn of(kind: Kind, number: c_int) -> Result<Self> {
        let fault = match lock(&KEYVALS).held.get(&number) {
            Some(keyval) if keyval.kind == kind => return Ok(*keyval),
            Some(_) => "is for another kind of object",
            None if number == KEYVAL_INVALID => "is MPI_KEYVAL_INVALID",
            None => "is predefined, was freed or was never made",
        };
        Err(Class::Keyval.because(format!("keyval {number} {fault}")))
    }

    /// What a duplicate of the owner gets for `value`.
    fn copy(self, thread: &Thread, owner: Owner, value: Value) -> Result<Option<Value>> {
        type Function = extern "C" fn(usize, c_int, Value, Value, &mut Value, &mut c_int) -> c_int;
        let function = match self.copy.0 {
            CopyCallback::NULL => return Ok(None),
            CopyCallback::DUP => return Ok(Some(value)),
            // SAFETY: the program gave this as a copy callback, and it is neither constant.
            address => unsafe { std::mem::transmute::<usize, Function>(address) },
        };
        let (mut copy, mut keep) = (0, 0);
        let callback = || {
            function(
                owner.1,
                self.number,
                self.state,
                value,
                &mut copy,
                &mut keep,
            )
        };
        self.check("copy", thread.interrupt(callback))?;
        Ok((keep != 0).then_some(copy))
    }

    fn delete(self, thread: &Thread, owner: Owner, value: Value) -> Result {
        self.delete.map_or(Ok(()), |function| {
            let callback = || function(owner.1, self.number, value, self.state);
            self.check("delete", thread.interrupt(callback))
        })
    }

    fn check(self, callback: &str, code: c_int) -> Result {
        if code == 0 {
            return Ok(());
        }
        let callback = format!("the {callback} callback of keyval {}", self.number);
        Err(Error::from_callback(&callback, code))
    }
}

/// One object's attributes, oldest first. No lock is held while a callback runs.
#[derive(Default)]
pub struct Attributes(Mutex<Vec<(Keyval, Value)>>);

impl Attributes {
    pub fn get(&self, owner: impl Into<Owner>, number: c_int) -> Result<Option<Value>> {
        Ok(self.find(owner.into(), number)?.1)
    }

    pub fn set(
        &self,
        thread: &Thread,
        owner: impl Into<Owner>,
        number: c_int,
        value: Value,
    ) -> Result {
        let owner = owner.into();
        let (keyval, _) = self.find(owner, number)?;
        self.remove(thread, owner, number)?;
        let mut list = lock(&self.0);
        // Another thread, or the callback, may have set it meanwhile.
        list.retain(|(it, _)| it.number != number);
        list.push((keyval, value));
        Ok(())
    }

    pub fn delete(&self, thread: &Thread, owner: impl Into<Owner>, number: c_int) -> Result {
        let owner = owner.into();
        self.find(owner, number)?;
        self.remove(thread, owner, number)
    }

    /// Deletes all, newest first, up to one whose callback fails. The owner's handle must still work.
    pub fn clear(&self, thread: &Thread, owner: impl Into<Owner>) -> Result {
        let owner = owner.into();
        let newest = || lock(&self.0).last().map(|(keyval, _)| keyval.number);
        while let Some(number) = newest() {
            self.remove(thread, owner, number)?;
        }
        Ok(())
    }

    /// Gives a duplicate what the copy callbacks grant it. After a failure, clear the duplicate's.
    pub fn copy_to(&self, thread: &Thread, owner: impl Into<Owner>, duplicate: &Self) -> Result {
        let (owner, originals) = (owner.into(), lock(&self.0).clone());
        for (keyval, _) in originals {
            // An earlier callback may have changed or deleted it.
            if let Some((_, value)) = self.entry(keyval.number)
                && let Some(copy) = keyval.copy(thread, owner, value)?
            {
                lock(&duplicate.0).push((keyval, copy));
            }
        }
        Ok(())
    }

    fn entry(&self, number: c_int) -> Option<(Keyval, Value)> {
        let list = lock(&self.0);
        list.iter().find(|(it, _)| it.number == number).copied()
    }

    fn find(&self, owner: Owner, number: c_int) -> Result<(Keyval, Option<Value>)> {
        match self.entry(number) {
            Some((keyval, value)) => Ok((keyval, Some(value))),
            None => Ok((Keyval::of(owner.0, number)?, None)),
        }
    }

    /// The attribute stays if its callback fails.
    fn remove(&self, thread: &Thread, owner: Owner, number: c_int) -> Result {
        let mut list = lock(&self.0);
        let Some(place) = list.iter().position(|(it, _)| it.number == number) else {
            return Ok(());
        };
        let (keyval, value) = list.remove(place);
        drop(list);
        keyval.delete(thread, owner, value).inspect_err(|_| {
            let mut list = lock(&self.0);
            let place = place.min(list.len());
            list.insert(place, (keyval, value));
        })
    }
}

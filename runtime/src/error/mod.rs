//! Errors, as they travel within the library.

mod codes;

use std::ffi::c_int;
use std::fmt;

pub use codes::codes;

pub type Result<T = ()> = std::result::Result<T, Error>;

/// The classes that this library raises.
#[derive(Clone, Copy)]
pub enum Class {
    Buffer = 1,
    Count = 2,
    Type = 3,
    Tag = 4,
    Comm = 5,
    Rank = 6,
    Request = 7,
    Root = 8,
    Group = 9,
    Op = 10,
    Topology = 11,
    Dims = 12,
    Argument = 13,
    Truncate = 15,
    Other = 16,
    Pending = 18,
    InStatus = 19,
    InfoKey = 31,
    InfoNoKey = 32,
    InfoValue = 33,
    Info = 34,
    Keyval = 36,
    NoMemory = 39,
    UnsupportedOperation = 55,
    Errhandler = 61,
}

#[derive(Clone)]
pub struct Error {
    pub class: Class,
    detail: String,
    /// The type of the pointer, if a null one is the fault.
    null: Option<&'static str>,
    /// The code that a callback of the program's failed with, which the call returns.
    passed_on: Option<c_int>,
}

impl Class {
    #[cold]
    pub fn because(self, detail: impl Into<String>) -> Error {
        Error {
            class: self,
            detail: detail.into(),
            null: None,
            passed_on: None,
        }
    }
}

impl Error {
    #[cold]
    pub fn null(pointer_type: &'static str) -> Self {
        Self {
            null: Some(pointer_type),
            ..Class::Argument.because("a pointer argument is null")
        }
    }

    #[cold]
    pub fn from_callback(callback: &str, code: c_int) -> Self {
        Self {
            passed_on: codes().class(code).is_ok().then_some(code),
            ..Class::Other.because(format!("{callback} returned {code}"))
        }
    }

    /// Says which of several alike things the fault is in.
    #[cold]
    pub fn under(mut self, heading: impl fmt::Display) -> Self {
        self.detail = format!("{heading}: {}", self.detail);
        self
    }

    /// Names the null pointer at fault, given each argument's name, and its type if it is null.
    #[cold]
    pub fn among(mut self, names: &[&str], nulls: &[Option<&str>]) -> Self {
        let at_fault = |&index: &usize| self.null.is_some() && nulls[index] == self.null;
        if let Some(index) = (0..names.len()).find(at_fault) {
            self.detail = format!("argument {} ({}) is null", index + 1, names[index]);
        }
        self
    }

    /// A code for the program, whose string tells the call and the fault.
    pub fn code(&self, call: &str) -> c_int {
        // Programs compare these with `==`.
        if self.passed_on.is_some() || matches!(self.class, Class::InStatus | Class::Pending) {
            return self.plain_code();
        }
        codes().remember(self.class, format!("{call}: {self}"))
    }

    pub fn plain_code(&self) -> c_int {
        self.passed_on.unwrap_or(self.class as c_int)
    }
}

/// One of the two sets of arguments of a call that both sends and receives.
#[derive(Clone, Copy)]
pub enum Side {
    Send,
    Receive,
}

impl Side {
    pub fn blame<T>(self, checked: Result<T>) -> Result<T> {
        checked.map_err(|error| match self {
            Self::Send => error.under("send side"),
            Self::Receive => error.under("receive side"),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (class, _) = codes::STANDARD[self.class as usize];
        write!(f, "{} (MPI_{class})", self.detail)
    }
}

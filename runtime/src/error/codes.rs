//! The error codes that the program sees: the standard's, the library's, and its own.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard};

use super::{Class, Error, Result};
use crate::world::lock;

/// The name and meaning of each class, by its number.
pub const STANDARD: [(&str, &str); 63] = [
    ("SUCCESS", "no error"),
    ("ERR_BUFFER", "bad buffer"),
    ("ERR_COUNT", "bad count"),
    ("ERR_TYPE", "bad datatype"),
    ("ERR_TAG", "bad tag"),
    ("ERR_COMM", "bad communicator"),
    ("ERR_RANK", "bad rank"),
    ("ERR_REQUEST", "bad request"),
    ("ERR_ROOT", "bad root"),
    ("ERR_GROUP", "bad group"),
    ("ERR_OP", "bad reduction"),
    ("ERR_TOPOLOGY", "bad topology"),
    ("ERR_DIMS", "bad dimensions"),
    ("ERR_ARG", "bad argument"),
    ("ERR_UNKNOWN", "an error of unknown cause"),
    ("ERR_TRUNCATE", "the message does not fit its buffer"),
    ("ERR_OTHER", "an error of no other class"),
    ("ERR_INTERN", "a fault in the library"),
    ("ERR_PENDING", "the request is not complete"),
    ("ERR_IN_STATUS", "the statuses hold the errors"),
    ("ERR_ACCESS", "access is denied"),
    ("ERR_AMODE", "bad mode for opening a file"),
    ("ERR_ASSERT", "bad assertion about a window"),
    ("ERR_BAD_FILE", "bad file name"),
    ("ERR_BASE", "bad address to free"),
    ("ERR_CONVERSION", "a conversion of data failed"),
    ("ERR_DISP", "bad displacement"),
    ("ERR_DUP_DATAREP", "the data format's name is taken"),
    ("ERR_FILE_EXISTS", "the file is already there"),
    ("ERR_FILE_IN_USE", "the file is open elsewhere"),
    ("ERR_FILE", "bad file handle"),
    ("ERR_INFO_KEY", "bad info key"),
    ("ERR_INFO_NOKEY", "the info lacks the key"),
    ("ERR_INFO_VALUE", "bad info value"),
    ("ERR_INFO", "bad info handle"),
    ("ERR_IO", "input or output failed"),
    ("ERR_KEYVAL", "bad attribute key"),
    ("ERR_LOCKTYPE", "bad kind of lock"),
    ("ERR_NAME", "the service is not published"),
    ("ERR_NO_MEM", "out of memory"),
    ("ERR_NOT_SAME", "the ranks disagree in a collective"),
    ("ERR_NO_SPACE", "out of storage"),
    ("ERR_NO_SUCH_FILE", "the file is not there"),
    ("ERR_PORT", "bad port name"),
    ("ERR_QUOTA", "over quota"),
    ("ERR_READ_ONLY", "the file cannot be written"),
    ("ERR_RMA_ATTACH", "the window cannot take the memory"),
    ("ERR_RMA_CONFLICT", "accesses to a window clash"),
    ("ERR_RMA_RANGE", "the access is outside the window"),
    ("ERR_RMA_SHARED", "the memory cannot be shared"),
    ("ERR_RMA_SYNC", "a window is wrongly synchronized"),
    ("ERR_SERVICE", "bad service name"),
    ("ERR_SIZE", "bad size"),
    ("ERR_SPAWN", "processes could not be started"),
    ("ERR_UNSUPPORTED_DATAREP", "unknown data format"),
    ("ERR_UNSUPPORTED_OPERATION", "the library lacks the call"),
    ("ERR_WIN", "bad window"),
    ("ERR_RMA_FLAVOR", "wrong kind of window"),
    ("ERR_PROC_ABORTED", "a peer has aborted"),
    ("ERR_VALUE_TOO_LARGE", "a result does not fit its type"),
    ("ERR_SESSION", "bad session"),
    ("ERR_ERRHANDLER", "bad error handler"),
    ("ERR_ABI", "bad setting of the ABI"),
];

const TOOL_CLASSES: std::ops::RangeInclusive<c_int> = 1001..=1018;

/// `MPI_ERR_LASTCODE`. The program's codes come after it.
const LAST: c_int = 0x3fff;

/// A code of the library's is its class plus a multiple of `STEP`, from here to `LAST`.
const FIRST_DETAILED: c_int = 2048;
const STEP: c_int = 64;
const DETAILS_KEPT: usize = 128;

static CODES: Mutex<Codes> = Mutex::new(Codes {
    details: VecDeque::new(),
    next_base: FIRST_DETAILED,
    added: BTreeMap::new(),
});

pub fn codes() -> MutexGuard<'static, Codes> {
    lock(&CODES)
}

pub struct Codes {
    /// The latest errors, oldest first.
    details: VecDeque<(c_int, String)>,
    next_base: c_int,
    added: BTreeMap<c_int, Added>,
}

/// A class, if `class` is its own number, or else a code.
struct Added {
    class: c_int,
    text: Option<String>,
}

fn bad(code: c_int, what: &str) -> Error {
    Class::Argument.because(format!("{code} {what}"))
}

impl Codes {
    /// An error that repeats keeps its code, so a loop of them pushes no other out.
    pub fn remember(&mut self, class: Class, text: String) -> c_int {
        if let Some(&(code, _)) = self.details.iter().find(|known| known.1 == text) {
            return code;
        }
        if self.details.len() == DETAILS_KEPT {
            self.details.pop_front();
        }
        let code = self.next_base + class as c_int;
        self.next_base += STEP;
        if self.next_base > LAST {
            self.next_base = FIRST_DETAILED;
        }
        self.details.push_back((code, text));
        code
    }

    pub fn class(&self, code: c_int) -> Result<c_int> {
        let is_standard = |&class: &c_int| (class as usize) < STANDARD.len();
        match code {
            LAST => Some(LAST),
            FIRST_DETAILED..LAST => Some(code % STEP).filter(|it| *it != 0 && is_standard(it)),
            _ if is_standard(&code) || TOOL_CLASSES.contains(&code) => Some(code),
            _ => self.added.get(&code).map(|added| added.class),
        }
        .ok_or_else(|| bad(code, "is not an error code"))
    }

    pub fn text(&self, code: c_int) -> Result<String> {
        let class = self.class(code)?;
        Ok(if let Some(added) = self.added.get(&code) {
            added.text.clone().unwrap_or_default()
        } else if let Some((_, text)) = self.details.iter().find(|known| known.0 == code) {
            text.clone()
        } else if let Some((name, meaning)) = STANDARD.get(class as usize) {
            format!("{meaning} (MPI_{name})")
        } else if code == LAST {
            "the last of the library's codes (MPI_ERR_LASTCODE)".to_owned()
        } else {
            format!("error {code} of the tool interface")
        })
    }

    /// The value of the attribute `MPI_LASTUSEDCODE`: the highest class.
    pub fn last_used(&self) -> c_int {
        let class = self.added.iter().rfind(|(code, it)| it.class == **code);
        class.map_or(LAST, |(&code, _)| code)
    }

    fn add(&mut self, class: Option<c_int>) -> c_int {
        let code = self.added.last_key_value().map_or(LAST, |(&code, _)| code) + 1;
        let class = class.unwrap_or(code);
        self.added.insert(code, Added { class, text: None });
        code
    }

    pub fn add_class(&mut self) -> c_int {
        self.add(None)
    }

    pub fn add_code(&mut self, class: c_int) -> Result<c_int> {
        if class == 0 || self.class(class).ok() != Some(class) {
            return Err(bad(class, "is not an error class"));
        }
        Ok(self.add(Some(class)))
    }

    fn added(&mut self, code: c_int) -> Result<&mut Added> {
        (self.added.get_mut(&code)).ok_or_else(|| bad(code, "was not added by the program"))
    }

    pub fn set_text(&mut self, code: c_int, text: Option<String>) -> Result {
        let added = self.added(code)?;
        if text.is_none() && added.text.is_none() {
            return Err(bad(code, "has no string"));
        }
        added.text = text;
        Ok(())
    }

    pub fn remove_class(&mut self, class: c_int) -> Result {
        if self.added(class)?.class != class {
            return Err(bad(class, "is a code, not a class"));
        }
        if self.added.values().filter(|it| it.class == class).count() > 1 {
            return Err(bad(class, "still has codes"));
        }
        self.remove(class)
    }

    pub fn remove_code(&mut self, code: c_int) -> Result {
        if self.added(code)?.class == code {
            return Err(bad(code, "is a class, not a code"));
        }
        self.remove(code)
    }

    fn remove(&mut self, code: c_int) -> Result {
        if self.added(code)?.text.is_some() {
            return Err(bad(code, "still has a string"));
        }
        self.added.remove(&code);
        Ok(())
    }
}

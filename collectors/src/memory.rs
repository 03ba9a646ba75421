//! Reading another process's memory.

use std::fmt;

/// An address in a target process.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    pub fn is_null(self) -> bool {
        self.0 == 0
    }
}

/// Wraps, because a garbage pointer must give a failed read and not a panic.
impl std::ops::Add<u64> for Address {
    type Output = Self;

    fn add(self, offset: u64) -> Self {
        Self(self.0.wrapping_add(offset))
    }
}

impl std::ops::Sub<u64> for Address {
    type Output = Self;

    fn sub(self, offset: u64) -> Self {
        Self(self.0.wrapping_sub(offset))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the memory at {0:?} cannot be read")]
pub struct Unreadable(pub Address);

/// A target's memory: live, copied, or made up by a test.
pub trait Memory {
    /// Fills all of `buffer`, or fails.
    fn read(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable>;
}

/// Memory in which each page stays as it was when first read.
pub trait MemoryCopy: Memory + Send {
    /// Copies the pages that hold `length` bytes from `address`, as far as they can be read.
    fn keep(&self, address: Address, length: u64);

    /// What is read from now on may be of a later moment.
    fn note_release(&mut self);

    /// Whether the process can write to it between two reads.
    fn can_change(&self) -> bool {
        true
    }

    /// Reads what need not be kept.
    fn read_now(&self, address: Address, buffer: &mut [u8]) -> Result<(), Unreadable> {
        self.read(address, buffer)
    }

    /// Whether the process has yet to touch the page at `address`.
    fn is_untouched(&self, _address: Address) -> bool {
        false
    }

    /// Only what was copied before the release.
    fn as_held(&self) -> Box<dyn Memory + '_>;
}

pub(crate) trait Symbols {
    /// Where a symbol is, looking in the executable first, since copy relocations move data there.
    fn address_of(&self, name: &str) -> Option<Address>;

    /// The same, past a recorder that defines the symbol too.
    fn in_library(&self, name: &str) -> Option<Address> {
        self.address_of(name)
    }
}

impl dyn Memory + '_ {
    pub fn array<const N: usize>(&self, address: Address) -> Result<[u8; N], Unreadable> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    /// The caller bounds `length`.
    pub fn bytes(&self, address: Address, length: u64) -> Result<Vec<u8>, Unreadable> {
        let mut bytes = vec![0; length as usize];
        self.read(address, &mut bytes)?;
        Ok(bytes)
    }

    pub fn u8(&self, address: Address) -> Result<u8, Unreadable> {
        self.array(address).map(u8::from_ne_bytes)
    }

    pub fn u16(&self, address: Address) -> Result<u16, Unreadable> {
        self.array(address).map(u16::from_ne_bytes)
    }

    pub fn u32(&self, address: Address) -> Result<u32, Unreadable> {
        self.array(address).map(u32::from_ne_bytes)
    }

    pub fn i32(&self, address: Address) -> Result<i32, Unreadable> {
        self.array(address).map(i32::from_ne_bytes)
    }

    pub fn u64(&self, address: Address) -> Result<u64, Unreadable> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn pointer(&self, address: Address) -> Result<Address, Unreadable> {
        self.u64(address).map(Address)
    }

    /// The text before the first NUL, cut at `limit` bytes.
    pub fn c_string(&self, address: Address, limit: u64) -> Result<String, Unreadable> {
        let bytes = (0..limit).map(|offset| self.u8(address + offset));
        let text: Vec<u8> = bytes
            .take_while(|byte| *byte != Ok(0))
            .collect::<Result<_, _>>()?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

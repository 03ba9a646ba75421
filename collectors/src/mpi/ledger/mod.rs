//! The reader of a ledger: the record that the included runtime or the recorder keeps of a rank's MPI state.

mod communicators;
mod describe;
mod history;
mod partners;
mod shares;
#[cfg(test)]
mod tests;
mod working;

use ledger::Text;
use ledger::read::{self, Error};
use snapshot::{Library, Rank};

use super::{Copied, Missing, Reader, Target};
use crate::memory::{Address, Memory, Symbols};

/// `None` if the process has no ledger in use. `underneath` tells the library below a recorder.
pub(crate) fn open(
    target: &Target<'_>,
    underneath: impl Fn() -> Option<Library>,
) -> Option<Result<Box<dyn Reader>, Missing>> {
    ledger::SYMBOLS.iter().find_map(|symbol| {
        let address = target.address_of(symbol)?;
        let process = match read::process(&fetcher(target.memory), address.0) {
            Ok(process) => process,
            Err(Error::Unused) => return None,
            Err(error) => return Some(Err(explain(error))),
        };
        let native = (!process.lists_messages).then(&underneath).flatten();
        let library = native.unwrap_or_else(|| Library {
            name: text(target.memory, process.library).unwrap_or_else(|| "MPI".to_owned()),
            version: text(target.memory, process.library_version),
            transport: None,
        });
        Some(Ok(Box::new(LedgerReader { address, library }) as _))
    })
}

/// Fails unless the process still has no ledger in use.
pub(crate) fn confirm_unused(symbols: &dyn Symbols, memory: &dyn Memory) -> Result<(), Missing> {
    let mut addresses = (ledger::SYMBOLS.iter()).filter_map(|it| symbols.address_of(it));
    addresses.try_for_each(|address| match read::process(&fetcher(memory), address.0) {
        Err(Error::Unused) => Ok(()),
        Err(Error::Unreadable) => Err(Missing::LedgerUnreadable),
        _ => Err(Missing::InitializedDuringAttach),
    })
}

pub(crate) fn contents(memory: &dyn Memory, ledger: Address) -> Option<read::Contents> {
    read::contents(&fetcher(memory), ledger.0).ok()
}

/// The name and site of the rank's last call, which may have returned.
pub(crate) fn last_call(
    memory: &dyn Memory,
    contents: &read::Contents,
) -> Option<(String, Option<super::RecordedSite>)> {
    let (name, site) = read::last_call(&fetcher(memory), contents)?;
    let ledger = Address(contents.address);
    let site = site.map(|site| super::RecordedSite { ledger, site });
    Some((text(memory, name)?, site))
}

pub(crate) fn phase(memory: &dyn Memory, ledger: Address) -> Option<ledger::Phase> {
    Some(read::process(&fetcher(memory), ledger.0).ok()?.phase)
}

pub(crate) fn background(memory: &dyn Memory, ledger: Address) -> Option<ledger::Background> {
    read::background(&fetcher(memory), ledger.0).ok()
}

struct LedgerReader {
    address: Address,
    library: Library,
}

impl Reader for LedgerReader {
    fn library(&self) -> Library {
        self.library.clone()
    }

    fn is_ledger(&self) -> bool {
        true
    }

    fn identity(&self, memory: &dyn Memory) -> Option<(Rank, u32)> {
        let process = read::process(&fetcher(memory), self.address.0).ok()?;
        let rank = process.rank.filter(|&rank| rank < process.size)?;
        Some((Rank(rank), process.size))
    }

    fn copy(&self, memory: &dyn Memory) -> Result<Box<dyn Copied>, Missing> {
        let contents = read::contents(&fetcher(memory), self.address.0).map_err(explain)?;
        Ok(Box::new(contents))
    }
}

fn fetcher(memory: &dyn Memory) -> impl Fn(u64, &mut [u8]) -> bool {
    |address, buffer| memory.read(Address(address), buffer).is_ok()
}

fn text(memory: &dyn Memory, text: Text) -> Option<String> {
    let bytes = memory.bytes(Address(text.address()), text.length() as u64);
    (String::from_utf8(bytes.ok()?).ok()).filter(|text| !text.is_empty())
}

fn explain(error: Error) -> Missing {
    match error {
        Error::Unreadable => Missing::LedgerUnreadable,
        Error::Unused | Error::Changing => Missing::LedgerChanging,
        Error::Version(version) => Missing::LedgerVersion { version },
        Error::Damaged => Missing::LedgerDamaged,
    }
}

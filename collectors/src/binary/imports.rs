//! Names the function that a call instruction calls, which a tail call hides from the stack.

use std::collections::HashMap;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use super::{Binary, Elf, FileAddress, Location};
use crate::arch::{self, CallTarget, LONGEST_CALL};

/// These are for the last byte of a call instruction, which is where a calling frame is.
impl Location {
    pub fn return_address(self) -> FileAddress {
        FileAddress(self.address.0.wrapping_add(1))
    }

    pub fn call_target(self) -> Option<CallTarget> {
        self.binary.call_before(self.return_address())
    }

    pub fn callee(self) -> Option<&'static str> {
        self.binary.callee_before(self.return_address())
    }

    /// Whether it calls whatever a variable points to.
    pub fn calls_by_pointer(self) -> bool {
        !matches!(self.call_target(), Some(CallTarget::Direct(_))) && self.callee().is_none()
    }
}

impl Binary {
    fn call_before(&self, return_address: FileAddress) -> Option<CallTarget> {
        let code = self.bytes_at(FileAddress(return_address.0.checked_sub(LONGEST_CALL)?))?;
        arch::call_before(code.get(..LONGEST_CALL as usize)?, return_address.0)
    }

    /// The symbol called by the instruction before `return_address`.
    pub fn callee_before(&self, return_address: FileAddress) -> Option<&'static str> {
        self.name_of(self.call_before(return_address)?)
    }

    /// The symbol that a call or a jump leads to.
    pub fn name_of(&self, target: CallTarget) -> Option<&'static str> {
        match (self.slot_of(target), target) {
            (Some(slot), _) => {
                let imports = self.imports.get_or_init(|| imports(&self.elf));
                imports.get(&slot).copied()
            }
            (None, CallTarget::Direct(to)) => Some(self.function_at(FileAddress(to))?.name),
            (None, _) => None,
        }
    }

    /// Where a call or a jump finds its target's address, itself or through a stub.
    pub fn slot_of(&self, target: CallTarget) -> Option<FileAddress> {
        let slot = match target {
            CallTarget::Computed => None,
            CallTarget::Slot(slot) => Some(slot),
            CallTarget::Direct(to) => arch::stub_slot(self.bytes_at(FileAddress(to))?, to),
        };
        slot.map(FileAddress)
    }
}

/// The symbol whose address the loader puts in each slot.
fn imports(elf: &Elf) -> HashMap<FileAddress, &'static str> {
    let symbols = elf.dynamic_symbol_table();
    let relocations = elf.dynamic_relocations().into_iter().flatten();
    relocations
        .filter_map(|(slot, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
            Some((FileAddress(slot), symbol.name().ok()?))
        })
        .collect()
}

//! Walks a stack by its call frame information, restoring each frame's callee-saved registers.

mod frame_pointer;

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Value};
use snapshot::Owner;

use crate::arch::{CALLEE_SAVED, FRAME_POINTER, Registers, WORD};
use crate::binary::{Binary, Location, Rule};
use crate::image::AddressSpace;
use crate::memory::{Address, Memory};

const MOST_FRAMES: usize = 1 << 18;
const MOST_EXPRESSION_STEPS: u32 = 256;

/// A frame as the machine has it, inlined functions and all.
#[derive(Clone, Copy)]
pub(crate) struct MachineFrame {
    pub registers: Registers,
    /// Where it was interrupted, or a byte within the call that it is making.
    pub place: Address,
    pub location: Option<Location>,
}

impl MachineFrame {
    fn new(registers: Registers, place: Address, space: &AddressSpace) -> Self {
        Self {
            registers,
            place,
            location: space.locate(place),
        }
    }

    /// A frame of which only the address that its call returns to is known.
    pub fn returning_to(address: Address, space: &AddressSpace) -> Self {
        Self::new(Registers::new(address, Address(0)), address - 1, space)
    }

    pub fn symbol(&self) -> Option<&'static str> {
        let Location { binary, address } = self.location?;
        binary.function_at(address).map(|function| function.name)
    }

    /// Code that we cannot place might be the user's.
    pub fn owner(&self) -> Owner {
        self.location
            .map_or(Owner::User, |at| at.binary.owner_at(at.address))
    }

    /// Whether more than the name of a file or a function shows the code to be the MPI library's.
    pub fn is_surely_mpi(&self) -> bool {
        self.location.is_some_and(|at| match at.binary.owner {
            Owner::Mpi => at.binary.interface().implements_mpi,
            _ => self.owner() == Owner::Mpi && at.binary.definition("PMPI_Init").is_some(),
        })
    }

    /// Whether it is a function like `MPI_Send` that the program or a tool has put before the
    /// library's. It may make any calls.
    pub fn is_profiling_wrapper(&self) -> bool {
        let name = self.symbol().and_then(|it| it.strip_prefix("MPI_"));
        // Fortran's bindings have names in capitals.
        name.is_some_and(|it| it.contains(char::is_lowercase)) && !self.is_surely_mpi()
    }

    /// Whether it is making a call through a pointer. What it called may have jumped on to another
    /// function, and then has no frame.
    pub fn calls_by_pointer(&self) -> bool {
        self.location.is_none_or(Location::calls_by_pointer)
    }

    /// The function that its call instruction names.
    pub fn callee(&self) -> Option<&'static str> {
        self.location?.callee()
    }

    /// Whether it is making a call. Otherwise a stop or a signal interrupted it.
    pub fn is_calling(&self) -> bool {
        self.place != self.registers.pc
    }

    pub fn is_signal_frame(&self) -> bool {
        let step = self.location.and_then(Location::unwind_step);
        step.is_some_and(|step| step.is_signal_frame)
    }

    pub fn is_in(&self, binary: &Binary) -> bool {
        self.location.is_some_and(|at| at.is_in(binary))
    }

    /// What turns the addresses of its binary into those of the process.
    pub fn bias(&self) -> Option<u64> {
        Some(self.place.0.wrapping_sub(self.location?.address.0))
    }

    /// What it has in those callee-saved registers that could be restored.
    pub fn saved_registers(&self) -> impl Iterator<Item = u64> {
        (CALLEE_SAVED.iter()).filter_map(|&register| self.registers.get(register))
    }
}

/// Why a walk ended before the thread's first function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Truncation {
    /// The code is in no file that we can read.
    UnknownCode,
    NoUnwindTable,
    /// The thread was left asleep, so most of its registers are unknown.
    UnknownRegister,
    Corrupt,
    TooDeep,
}

#[derive(Clone)]
pub(crate) struct Walk {
    /// Innermost first.
    pub frames: Vec<MachineFrame>,
    pub truncation: Option<Truncation>,
}

pub(crate) fn unwind(registers: Registers, space: &AddressSpace, memory: &dyn Memory) -> Walk {
    let mut frame = MachineFrame::new(registers, registers.pc, space);
    let mut frames = Vec::new();
    let truncation = loop {
        frames.push(frame);
        if frames.len() == MOST_FRAMES {
            break Some(Truncation::TooDeep);
        }
        match caller_of(&frame, space, memory) {
            Ok(Some(caller)) => frame = caller,
            Ok(None) => break None,
            Err(reason) => break Some(reason),
        }
    };
    Walk { frames, truncation }
}

fn caller_of(
    frame: &MachineFrame,
    space: &AddressSpace,
    memory: &dyn Memory,
) -> Result<Option<MachineFrame>, Truncation> {
    let location = frame.location.ok_or(Truncation::UnknownCode)?;
    let step = location.unwind_step().ok_or(Truncation::NoUnwindTable)?;
    if matches!(step.return_address, Rule::Lost) {
        return Ok(None);
    }
    let mut callee = frame.registers;
    if matches!(step.cfa, Rule::RegisterPlus(FRAME_POINTER, _))
        && callee.get(FRAME_POINTER).is_none()
    {
        let pointer = frame_pointer::recover(frame, &step, space, memory);
        callee.set(FRAME_POINTER, pointer.map(|pointer| pointer.0));
    }
    let value = |rule, cfa| evaluate(rule, cfa, &callee, memory);
    let cfa = value(step.cfa, None).ok_or(Truncation::UnknownRegister)?;
    let return_address = Address(value(step.return_address, Some(cfa)).ok_or(Truncation::Corrupt)?);
    // A signal handler may run on a stack of its own, anywhere in memory.
    if !step.is_signal_frame && cfa <= callee.sp.0 {
        return Err(Truncation::Corrupt);
    }
    if return_address.is_null() {
        // Some thread libraries end a stack so. In the program's own frame it is an overrun.
        let is_start = frame.owner() != Owner::User && !step.is_signal_frame;
        return if is_start {
            Ok(None)
        } else {
            Err(Truncation::Corrupt)
        };
    }
    let mut caller = Registers::new(return_address, Address(cfa));
    for register in CALLEE_SAVED {
        caller.set(register, callee.get(register));
    }
    for &(register, rule) in &step.registers {
        caller.set(register, value(rule, Some(cfa)));
    }
    let place = return_address - u64::from(!step.is_signal_frame);
    Ok(Some(MachineFrame::new(caller, place, space)))
}

fn evaluate(
    rule: Rule,
    cfa: Option<u64>,
    registers: &Registers,
    memory: &dyn Memory,
) -> Option<u64> {
    let load = |address| memory.u64(Address(address)).ok();
    match rule {
        Rule::Lost => None,
        Rule::RegisterPlus(register, offset) => {
            Some(registers.get(register)?.wrapping_add_signed(offset))
        }
        Rule::CfaPlus(offset) => Some(cfa?.wrapping_add_signed(offset)),
        Rule::StoredAtCfaPlus(offset) => load(cfa?.wrapping_add_signed(offset)),
        Rule::Expression(code) => run_expression(code, cfa, registers, memory),
        Rule::StoredAtExpression(code) => load(run_expression(code, cfa, registers, memory)?),
    }
}

fn run_expression(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: &dyn Memory,
) -> Option<u64> {
    let encoding = gimli::Encoding {
        address_size: WORD as u8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut evaluation =
        gimli::Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MOST_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register)?))
            }
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => evaluation.resume_with_memory(Value::Generic(memory.u64(Address(address)).ok()?)),
            _ => return None,
        };
    }
}

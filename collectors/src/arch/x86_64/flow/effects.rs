//! What one instruction does to the state. Only copies are followed; any other write forgets.

use std::collections::HashSet;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::state::State;
use super::{Origin, Program, Value};

pub(super) struct Effects<'a> {
    program: &'a dyn Program,
    info: InstructionInfoFactory,
    /// The stack slots that some instruction reads.
    pub loaded: HashSet<i64>,
}

impl<'a> Effects<'a> {
    pub fn new(program: &'a dyn Program) -> Self {
        Self {
            program,
            info: InstructionInfoFactory::new(),
            loaded: HashSet::new(),
        }
    }

    /// For any instruction but a call or a jump.
    pub fn apply(&mut self, state: &mut State, instruction: &Instruction) {
        if self.follow(state, instruction).is_none() {
            self.forget_written(state, instruction);
        }
    }

    /// `None`, with the state untouched, for an instruction that is not modelled.
    fn follow(&mut self, state: &mut State, i: &Instruction) -> Option<()> {
        let target = i.op0_register();
        let size = match i.op0_kind() {
            OpKind::Memory => i.memory_size().size(),
            _ => target.size(),
        };
        let is_word = size >= 4 && (target.is_gpr() || i.op0_kind() == OpKind::Memory);
        let constant = |bits| Some(Value::whole(Origin::Constant(bits)));
        let immediate = i.try_immediate(1).ok();
        let value = match i.mnemonic() {
            Mnemonic::Nop | Mnemonic::Endbr64 => return Some(()),
            Mnemonic::Push if i.stack_pointer_increment() == -8 => {
                let value = self.operand(state, i, 0);
                let sp = state.sp().map(|sp| sp.wrapping_sub(8));
                escape(state, value);
                state.set_sp(sp);
                sp.inspect(|&sp| state.store(sp, 8, value));
                return Some(());
            }
            Mnemonic::Pop if target.is_gpr64() && target != Register::RSP => {
                pop(state, target);
                return Some(());
            }
            Mnemonic::Leave => {
                state.set_sp(state.stack_offset_in(Register::RBP));
                pop(state, Register::RBP);
                return Some(());
            }
            Mnemonic::Cdqe => {
                state.set(Register::RAX, state.get(Register::RAX).map(sign_extended));
                return Some(());
            }
            _ if !is_word => return None,
            Mnemonic::Mov => self.operand(state, i, 1),
            Mnemonic::Movsxd => self.operand(state, i, 1).map(sign_extended),
            Mnemonic::Lea => address_of(state, i).map(Value::whole),
            Mnemonic::Xor if target.is_gpr() && target == i.op1_register() => constant(0),
            Mnemonic::Or if immediate == Some(u64::MAX) => constant(u64::MAX),
            Mnemonic::And if target == Register::RSP => {
                state.realign();
                return Some(());
            }
            Mnemonic::Add | Mnemonic::Sub if target.is_gpr64() => Some(sum(state, i)?),
            _ => return None,
        };
        if target != Register::RSP {
            escape(state, value);
        }
        let value = value.map(|value| value.cut_unless(size == 8));
        if target.is_gpr32() {
            state.set(target, value.map(zero_extended));
        } else if target.is_gpr() {
            state.set(target, value);
        } else {
            write(state, i, value);
        }
        Some(())
    }

    /// Where nothing is known of the operand, it gets a name that it shares with its copy.
    pub fn operand(&mut self, state: &mut State, i: &Instruction, index: u32) -> Option<Value> {
        match i.op_kind(index) {
            OpKind::Register => {
                let register = Some(i.op_register(index)).filter(|register| register.is_gpr())?;
                if state.get(register).is_none() {
                    let value = state.name_afresh(i.ip());
                    state.set(register, Some(value));
                }
                state.get(register)
            }
            OpKind::Memory => match (address_of(state, i)?, i.memory_size().size()) {
                (Origin::Stack(offset), size) => {
                    self.loaded.insert(offset);
                    if state.slot(offset).is_none() {
                        let value = state.name_afresh(i.ip()).cut_unless(size == 8);
                        state.store(offset, size, Some(value));
                    }
                    state.slot(offset)
                }
                (Origin::InBinary(slot), 8) if self.program.is_read_only(slot) => {
                    Some(Value::whole(Origin::ReadOnly(slot)))
                }
                _ => None,
            },
            _ => (i.try_immediate(index).ok()).map(|bits| Value::whole(Origin::Constant(bits))),
        }
    }

    fn forget_written(&mut self, state: &mut State, i: &Instruction) {
        let writes = |access| {
            use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
            matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
        };
        let info = self.info.info(i);
        for index in 0..i.op_count() {
            let (register, access) = (i.op_register(index), info.op_access(index));
            match i.op_kind(index) {
                OpKind::Memory if writes(access) => write(state, i, None),
                OpKind::Memory => {
                    if let Some(Origin::Stack(offset)) = address_of(state, i) {
                        self.loaded.insert(offset);
                    }
                }
                // Arithmetic on the stack or frame pointer can lead anywhere in the frame.
                OpKind::Register
                    if matches!(register, Register::RSP | Register::RBP)
                        && index > 0
                        && writes(info.op0_access())
                        && state.stack_offset_in(register).is_some() =>
                {
                    state.escape(i64::MIN);
                }
                _ => {}
            }
        }
        let has_operand = i.op_kinds().any(|kind| kind == OpKind::Memory);
        if !has_operand && info.used_memory().iter().any(|used| writes(used.access())) {
            state.write_through_pointer();
        }
        for used in info.used_registers() {
            if writes(used.access()) {
                state.set(used.register(), None);
            }
        }
        if i.mnemonic() == Mnemonic::Syscall {
            state.call();
        }
    }
}

fn escape(state: &mut State, value: Option<Value>) {
    if let Some(Origin::Stack(offset)) = value.map(|value| value.origin) {
        state.escape(offset);
    }
}

fn pop(state: &mut State, register: Register) {
    let sp = state.sp();
    state.set(register, sp.and_then(|sp| state.slot(sp)));
    state.set_sp(sp.map(|sp| sp.wrapping_add(8)));
}

fn write(state: &mut State, i: &Instruction, value: Option<Value>) {
    match (address_of(state, i), i.memory_size().size()) {
        (Some(Origin::Stack(offset)), size @ 1..) => state.store(offset, size, value),
        (Some(Origin::Stack(_)), 0) => state.forget_slots(),
        (Some(Origin::InBinary(_)), _) => {}
        _ => state.write_through_pointer(),
    }
}

/// The memory operand's address. Indexing into the frame counts as taking an address in it.
fn address_of(state: &mut State, i: &Instruction) -> Option<Origin> {
    if matches!(i.segment_prefix(), Register::FS | Register::GS) {
        return None;
    } else if i.is_ip_rel_memory_operand() {
        return Some(Origin::InBinary(i.ip_rel_memory_address()));
    }
    let displaced = |register| {
        let offset = state.stack_offset_in(register)?;
        Some(offset.wrapping_add(i.memory_displacement64() as i64))
    };
    let offset = displaced(i.memory_base()).or_else(|| displaced(i.memory_index()))?;
    if i.memory_index() == Register::None {
        return Some(Origin::Stack(offset));
    }
    state.escape(offset);
    None
}

/// The two sums that matter: a step along the stack, and a jump table's entry added to the table.
fn sum(state: &State, i: &Instruction) -> Option<Value> {
    let origin = |register| state.get(register).map(|value| value.origin);
    let adds = i.mnemonic() == Mnemonic::Add;
    Some(Value::whole(match i.try_immediate(1) {
        Ok(step) => {
            let step = if adds { step } else { step.wrapping_neg() };
            let offset = state.stack_offset_in(i.op0_register())?;
            Origin::Stack(offset.wrapping_add(step as i64))
        }
        Err(_) => match (origin(i.op0_register()), origin(i.op1_register())) {
            (_, Some(Origin::InBinary(table))) | (Some(Origin::InBinary(table)), _) if adds => {
                Origin::IndexedFrom(table)
            }
            _ => return None,
        },
    }))
}

fn sign_extended(value: Value) -> Value {
    match value.origin {
        Origin::Constant(bits) => Value::whole(Origin::Constant(bits as i32 as u64)),
        _ => value.cut_unless(false),
    }
}

/// Writing half of a register clears the other half.
fn zero_extended(value: Value) -> Value {
    match value.origin {
        Origin::Constant(bits) => Value::whole(Origin::Constant(u64::from(bits as u32))),
        _ => value,
    }
}

//! The functions that a thread went through, those that left by a tail call included, and the
//! values that each handed to the next.

use std::cell::OnceCell;
use std::ops::Range;

use itertools::Itertools;

use super::program::{flow_from, symbol_at};
use crate::arch::{self, CallTarget, Origin, Place, Point, Pointer, Value};
use crate::binary::Location;
use crate::image::AddressSpace;
use crate::memory::{Address, Memory};
use crate::unwind::MachineFrame;

/// Functions entered in search of the tail calls that led to one frame.
const MOST_TRIED: u32 = 48;

/// How many functions a value is followed through, towards the caller or away from it.
const MOST_HANDOVERS: u32 = 6;

/// Only so many of the innermost frames can belong to an MPI call and its callers.
const MOST_FRAMES: usize = 256;

pub(crate) struct Chain<'a> {
    frames: &'a [MachineFrame],
    space: &'a AddressSpace,
    memory: &'a dyn Memory,
    routes: Vec<OnceCell<Route>>,
}

/// The functions that had one frame in turn. The last has it now.
#[derive(Default)]
struct Route {
    legs: Vec<Leg>,
    /// The first leg is what the next frame called.
    is_from_caller: bool,
}

struct Leg {
    entry: Location,
    /// What turns the addresses of its binary into those of the process.
    bias: u64,
    point: Point,
}

/// One function of the chain.
#[derive(Clone, Copy)]
pub(super) struct Link {
    frame: usize,
    leg: usize,
}

/// A value as it was read from the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word {
    bits: u64,
    is_whole: bool,
}

impl Word {
    fn new(bits: u64, is_whole: bool) -> Self {
        let bits = if is_whole { bits } else { bits & 0xffff_ffff };
        Self { bits, is_whole }
    }

    pub fn int(self) -> i32 {
        self.bits as i32
    }

    pub fn whole(self) -> Option<u64> {
        self.is_whole.then_some(self.bits)
    }

    /// Code copies half of a handle only if that is all there is to it.
    pub fn handle(self) -> u64 {
        self.bits
    }

    /// The value that all the copies have, if they agree.
    fn agreed(copies: &[Self]) -> Option<Self> {
        let best = copies.iter().max_by_key(|copy| copy.is_whole)?;
        let agrees = |copy: &Self| *copy == Self::new(best.bits, copy.is_whole);
        copies.iter().all(agrees).then_some(*best)
    }
}

impl<'a> Chain<'a> {
    pub fn new(
        frames: &'a [MachineFrame],
        space: &'a AddressSpace,
        memory: &'a dyn Memory,
    ) -> Self {
        let routes = frames.iter().take(MOST_FRAMES).map(|_| OnceCell::new());
        Self {
            frames,
            space,
            memory,
            routes: routes.collect(),
        }
    }

    /// The symbols of the functions that have had this frame, in the order that they ran.
    pub fn symbols(&self, frame: usize) -> impl Iterator<Item = &'static str> {
        self.links(frame).map(|(_, symbol)| symbol)
    }

    pub(super) fn links(&self, frame: usize) -> impl Iterator<Item = (Link, &'static str)> {
        let legs = self.route(frame).into_iter().flat_map(|route| &route.legs);
        legs.enumerate()
            .filter_map(move |(leg, Leg { entry, .. })| {
                Some((Link { frame, leg }, symbol_at(entry.binary, entry.address)?))
            })
    }

    /// What the function got as its argument `index`.
    pub(super) fn argument(&self, link: Link, index: usize) -> Option<Word> {
        let value = Value::whole(Origin::Argument(index));
        let mut copies = self.copies(link, value);
        copies.extend(self.copies_in_callers(link, value, MOST_HANDOVERS));
        if copies.is_empty() {
            copies = self.copies_in_callees(link, value, MOST_HANDOVERS);
        }
        Word::agreed(&copies)
    }

    fn route(&self, frame: usize) -> Option<&Route> {
        let find = || {
            let mut tries = MOST_TRIED;
            let target = self.called_by(frame + 1);
            match target.and_then(|target| self.legs_from(target, frame, &mut tries)) {
                Some(legs) => Route {
                    legs,
                    is_from_caller: true,
                },
                None => Route {
                    legs: self.own_leg(frame).into_iter().collect(),
                    is_from_caller: false,
                },
            }
        };
        Some(self.routes.get(frame)?.get_or_init(find))
    }

    /// From the start of the function that the frame is in, however it got there.
    fn own_leg(&self, frame: usize) -> Option<Leg> {
        let machine = self.frames.get(frame)?;
        let Location { binary, address } = machine.location?;
        let start = binary.unwind_step(address)?.function_start;
        arch::has_no_frame_yet(binary, start.0).then_some(())?;
        let entry = Location {
            binary,
            address: start,
        };
        Some(Leg {
            entry,
            bias: machine.bias()?,
            point: self.point_of(frame, entry)?,
        })
    }

    fn point_of(&self, frame: usize, entry: Location) -> Option<Point> {
        let frame = self.frames.get(frame)?;
        let at = (frame.location).filter(|at| at.is_in(entry.binary))?;
        flow_from(entry)?.at(at.binary, at.address.0, frame.is_calling())
    }

    /// What the frame called.
    pub fn called_by(&self, frame: usize) -> Option<Address> {
        let caller = self.frames.get(frame).filter(|it| it.is_calling())?;
        let target = caller.location?.call_target()?;
        if target != CallTarget::Computed {
            return self.resolve(target, caller.bias()?);
        }
        let leg = self.own_leg(frame)?;
        let read = |value| Word::agreed(&self.copies_in(&leg, Some(frame), value))?.whole();
        match leg.point.callee? {
            Pointer::Is(value) => read(value).map(Address),
            Pointer::StoredAt(base, offset) => {
                self.memory.pointer(Address(read(base)?) + offset).ok()
            }
        }
    }

    fn resolve(&self, target: CallTarget, bias: u64) -> Option<Address> {
        match target {
            CallTarget::Direct(address) => Some(Address(bias) + address),
            CallTarget::Slot(slot) => self.memory.pointer(Address(bias) + slot).ok(),
            CallTarget::Computed => None,
        }
    }

    /// The only way by tail calls from `start` to where the frame is.
    fn legs_from(&self, start: Address, frame: usize, tries: &mut u32) -> Option<Vec<Leg>> {
        *tries = tries.checked_sub(1)?;
        let entry = self.space.locate(start)?;
        let bias = start.0.wrapping_sub(entry.address.0);
        if let Some(point) = self.point_of(frame, entry) {
            return Some(vec![Leg { entry, bias, point }]);
        }
        let flow = flow_from(entry)?;
        let ways = flow.exits().filter_map(|(target, passed)| {
            let mut legs = self.legs_from(self.resolve(target, bias)?, frame, tries)?;
            let point = Point::leaving(passed);
            legs.insert(0, Leg { entry, bias, point });
            Some(legs)
        });
        let only = ways.exactly_one().ok();
        only.filter(|_| *tries > 0)
    }

    fn leg(&self, link: Link) -> Option<&Leg> {
        self.route(link.frame)?.legs.get(link.leg)
    }

    fn caller_of(&self, Link { frame, leg }: Link) -> Option<Link> {
        if let Some(leg) = leg.checked_sub(1) {
            return Some(Link { frame, leg });
        }
        self.route(frame)?.is_from_caller.then_some(())?;
        let frame = frame + 1;
        let leg = self.route(frame)?.legs.len().checked_sub(1)?;
        Some(Link { frame, leg })
    }

    fn callee_of(&self, Link { frame, leg }: Link) -> Option<Link> {
        let leg = leg + 1;
        if leg < self.route(frame)?.legs.len() {
            return Some(Link { frame, leg });
        }
        let frame = frame.checked_sub(1)?;
        (self.route(frame)?.is_from_caller).then_some(Link { frame, leg: 0 })
    }

    fn copies_in_callers(&self, link: Link, value: Value, handovers: u32) -> Vec<Word> {
        let find = || {
            let (Origin::Argument(index), 1..) = (value.origin, handovers) else {
                return None;
            };
            let caller = self.caller_of(link)?;
            let passed = (*self.leg(caller)?.point.passed.get(index)?)?.cut_unless(value.is_whole);
            let mut copies = self.copies(caller, passed);
            if copies.is_empty() {
                copies = self.copies_in_callers(caller, passed, handovers - 1);
            }
            Some(copies)
        };
        find().unwrap_or_default()
    }

    fn copies_in_callees(&self, link: Link, value: Value, handovers: u32) -> Vec<Word> {
        let passed = self.leg(link).into_iter().flat_map(|leg| leg.point.passed);
        let mut found = passed.enumerate().filter_map(|(index, passed)| {
            let passed = passed.filter(|passed| handovers > 0 && passed.origin == value.origin)?;
            let callee = self.callee_of(link)?;
            let argument = Value {
                origin: Origin::Argument(index),
                is_whole: value.is_whole && passed.is_whole,
            };
            let mut copies = self.copies(callee, argument);
            if copies.is_empty() {
                copies = self.copies_in_callees(callee, argument, handovers - 1);
            }
            (!copies.is_empty()).then_some(copies)
        });
        found.next().unwrap_or_default()
    }

    fn copies(&self, link: Link, value: Value) -> Vec<Word> {
        let legs = self.route(link.frame).map_or(&[][..], |route| &route.legs);
        let frame = (link.leg + 1 == legs.len()).then_some(link.frame);
        (legs.get(link.leg)).map_or(Vec::new(), |leg| self.copies_in(leg, frame, value))
    }

    fn extent(&self, frame: usize) -> Option<Range<u64>> {
        let sp = |frame: usize| Some(self.frames.get(frame)?.registers.sp.0);
        Some(sp(frame)?..sp(frame + 1)?)
    }

    /// `frame` is `None` for a function that has left.
    fn copies_in(&self, leg: &Leg, frame: Option<usize>, value: Value) -> Vec<Word> {
        let on_stack = |offset| leg.point.stack_address(offset, &self.extent(frame?)?);
        let evident = match value.origin {
            Origin::Constant(bits) => Some(bits),
            Origin::Stack(offset) => on_stack(offset),
            Origin::InBinary(address) => Some(leg.bias.wrapping_add(address)),
            Origin::ReadOnly(slot) => self.memory.u64(Address(leg.bias) + slot).ok(),
            // Two values of this kind need not be equal.
            Origin::IndexedFrom(_) => return Vec::new(),
            Origin::Argument(_) | Origin::SeenAt(_) => None,
        };
        let kept = leg.point.kept.iter();
        let kept = kept.filter(|(held, _)| held.origin == value.origin);
        let read = kept.filter_map(|&(held, place)| {
            let bits = match place {
                Place::Register(register) => self.frames.get(frame?)?.registers.get(register)?,
                Place::Stack(offset) => self.memory.u64(Address(on_stack(offset)?)).ok()?,
            };
            Some(Word::new(bits, held.is_whole && value.is_whole))
        });
        let evident = evident.map(|bits| Word::new(bits, value.is_whole));
        read.chain(evident).collect()
    }
}

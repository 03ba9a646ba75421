//! The two queues of MPI's matching: receives without a message, and messages without a receive.
//!
//! Both are sorted by pattern and then by age, so no search passes over what cannot match.

use std::collections::BTreeMap;

use ledger::MessageEntry;
use slab::Slab;

use super::RequestKey;
use super::packet::{Heading, Pattern};

/// A message that came before its receive.
pub struct Arrival {
    pub heading: Heading,
    pub body: Body<Box<[u8]>>,
}

pub enum Body<D> {
    Here(D),
    /// With this request of the sender.
    Offered(RequestKey),
}

/// A place in a queue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pattern: Pattern,
    age: u64,
}

/// Which fields of a pattern are not wildcards.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Shape {
    source: bool,
    tag: bool,
}

impl Shape {
    const EXACT: Self = Self {
        source: true,
        tag: true,
    };

    /// The one pattern of this shape that matches a message.
    fn pattern(self, heading: &Heading) -> Pattern {
        Pattern {
            channel: heading.channel,
            source: self.source.then_some(heading.source),
            tag: self.tag.then_some(heading.tag),
        }
    }

    fn place(self, heading: &Heading, age: u64) -> Place {
        let pattern = self.pattern(heading);
        Place { pattern, age }
    }
}

struct Unreceived {
    arrival: Arrival,
    age: u64,
    _entry: MessageEntry,
}

pub struct Queues {
    /// Those that receives and probes have had so far. Most programs use one or two.
    shapes: Vec<Shape>,
    receives: BTreeMap<Place, RequestKey>,
    unreceived: Slab<Unreceived>,
    /// Lists each of `unreceived` once for each of `shapes`.
    index: BTreeMap<Place, usize>,
    clock: u64,
}

impl Queues {
    pub fn new() -> Self {
        Self {
            shapes: vec![Shape::EXACT],
            receives: BTreeMap::new(),
            unreceived: Slab::new(),
            index: BTreeMap::new(),
            clock: 0,
        }
    }

    pub fn add_receive(&mut self, pattern: Pattern, key: RequestKey) -> Place {
        self.admit_shape(&pattern);
        let age = self.tick();
        let place = Place { pattern, age };
        self.receives.insert(place, key);
        place
    }

    pub fn remove_receive(&mut self, place: &Place) {
        self.receives.remove(place);
    }

    /// The earliest receive that matches a message.
    pub fn take_receive(&mut self, heading: &Heading) -> Option<RequestKey> {
        let first = |shape: &Shape| listed(&self.receives, shape.pattern(heading)).next();
        let candidates = self.shapes.iter().filter_map(first);
        let (place, _) = candidates.min_by_key(|(place, _)| place.age)?;
        self.receives.remove(&place)
    }

    pub fn add_arrival(&mut self, arrival: Arrival, entry: MessageEntry) {
        let (heading, age) = (arrival.heading, self.tick());
        let slot = self.unreceived.insert(Unreceived {
            arrival,
            age,
            _entry: entry,
        });
        for shape in &self.shapes {
            self.index.insert(shape.place(&heading, age), slot);
        }
    }

    /// The earliest message that matches a receive.
    pub fn take_arrival(&mut self, pattern: &Pattern) -> Option<Arrival> {
        let slot = self.find_arrival(pattern)?;
        Some(self.remove_arrival(slot))
    }

    pub fn peek_arrival(&mut self, pattern: &Pattern) -> Option<&Heading> {
        let slot = self.find_arrival(pattern)?;
        Some(&self.unreceived[slot].arrival.heading)
    }

    /// The message that a request of its sender offered, unless it has been matched.
    pub fn take_offer(&mut self, heading: &Heading, send: RequestKey) -> Option<Arrival> {
        let is_it = |(_, slot): &(Place, usize)| {
            let body = &self.unreceived[*slot].arrival.body;
            matches!(body, Body::Offered(key) if *key == send)
        };
        let (_, slot) = listed(&self.index, Shape::EXACT.pattern(heading)).find(is_it)?;
        Some(self.remove_arrival(slot))
    }

    fn find_arrival(&mut self, pattern: &Pattern) -> Option<usize> {
        self.admit_shape(pattern);
        listed(&self.index, *pattern).next().map(|(_, slot)| slot)
    }

    fn remove_arrival(&mut self, slot: usize) -> Arrival {
        let Unreceived { arrival, age, .. } = self.unreceived.remove(slot);
        for shape in &self.shapes {
            self.index.remove(&shape.place(&arrival.heading, age));
        }
        arrival
    }

    fn admit_shape(&mut self, pattern: &Pattern) {
        let shape = Shape {
            source: pattern.source.is_some(),
            tag: pattern.tag.is_some(),
        };
        if !self.shapes.contains(&shape) {
            self.shapes.push(shape);
            for (slot, it) in &self.unreceived {
                self.index
                    .insert(shape.place(&it.arrival.heading, it.age), slot);
            }
        }
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

/// What a queue holds under one pattern, the oldest first.
fn listed<T: Copy>(
    queue: &BTreeMap<Place, T>,
    pattern: Pattern,
) -> impl Iterator<Item = (Place, T)> {
    let onward = queue.range(Place { pattern, age: 0 }..);
    let alike = onward.take_while(move |(place, _)| place.pattern == pattern);
    alike.map(|(place, item)| (*place, *item))
}

//! A hash table for the lookups that every call makes. One takes a quarter of the instructions that
//! the standard table needs.

const UNUSED: u64 = u64::MAX;
const LEAST_PLACES: usize = 16;
const MOST_IDLE_PLACES: usize = 1024;

/// A key is any word but [`u64::MAX`]. Libraries reuse their handles, so a key keeps its place
/// when its value is taken, until room is needed.
pub struct WordMap<V> {
    /// A power of two of them, of which at most half have a key.
    places: Box<[(u64, Option<V>)]>,
    keys: usize,
}

impl<V> Default for WordMap<V> {
    fn default() -> Self {
        Self::with_places(LEAST_PLACES)
    }
}

impl<V> WordMap<V> {
    fn with_places(count: usize) -> Self {
        let places = (0..count).map(|_| (UNUSED, None)).collect();
        Self { places, keys: 0 }
    }

    /// The place of the key, or the unused one that it would get. There always is one, but a way to
    /// panic would keep the compiler from dropping the bookkeeping of a `RefCell` around a lookup.
    #[inline(always)]
    fn position(&self, key: u64) -> Option<usize> {
        let hash = u128::from(key.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut position = ((hash * self.places.len() as u128) >> 64) as usize;
        while self.places.get(position)?.0 != key && self.places[position].0 != UNUSED {
            std::hint::cold_path();
            position = (position + 1) & (self.places.len() - 1);
        }
        Some(position)
    }

    #[inline(always)]
    fn place(&mut self, key: u64) -> Option<&mut (u64, Option<V>)> {
        self.places.get_mut(self.position(key)?)
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&V> {
        self.places.get(self.position(key)?)?.1.as_ref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.place(key)?.1.as_mut()
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<V> {
        self.remove_if(key, |_| true)
    }

    #[inline(always)]
    pub fn remove_if(&mut self, key: u64, is_meant: impl FnOnce(&mut V) -> bool) -> Option<V> {
        self.place(key)?.1.take_if(is_meant)
    }

    /// Gives the value that it replaces.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: V) -> Option<V> {
        match self.place(key)? {
            (UNUSED, _) => self.add(key, value),
            (_, place) => return place.replace(value),
        }
        None
    }

    #[cold]
    fn add(&mut self, key: u64, value: V) {
        if 2 * self.keys >= self.places.len() {
            let live = self.places.iter().filter(|it| it.1.is_some()).count();
            // It grows until the keys that come and go all fit, or they prove to be always new.
            let wanted = (4 * live).max(MOST_IDLE_PLACES.min(2 * self.places.len()));
            let old = std::mem::replace(self, Self::with_places(wanted.next_power_of_two()));
            let kept = old.places.into_iter().filter_map(|it| Some((it.0, it.1?)));
            kept.for_each(|(key, value)| self.add(key, value));
        }
        if let Some(place) = self.place(key).filter(|_| key != UNUSED) {
            *place = (key, Some(value));
            self.keys += 1;
        }
    }
}

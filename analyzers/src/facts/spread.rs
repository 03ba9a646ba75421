//! A range of values that stands for many.

/// The least and the greatest of some values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread<T> {
    pub least: T,
    pub most: T,
}

impl<T: Copy + Ord> Spread<T> {
    pub(crate) fn of(value: T) -> Self {
        Self {
            least: value,
            most: value,
        }
    }

    pub(crate) fn include(&mut self, value: T) {
        self.least = self.least.min(value);
        self.most = self.most.max(value);
    }
}

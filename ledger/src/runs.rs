//! Sets of ranks as arithmetic progressions, so that a world, a row or a column is one record.

/// The ranks `first`, `first + stride` and so on, `count` in all, of one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub context: u64,
    /// They form the remote group of an intercommunicator.
    pub remote: bool,
    pub first: u32,
    pub stride: u32,
    pub count: u32,
}

impl Run {
    pub(crate) const WORDS: usize = 3;

    /// The runs that hold exactly `ranks`, which may come in any order.
    pub(crate) fn covering(context: u64, remote: bool, ranks: &[u32]) -> Vec<Self> {
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        let mut runs = Vec::new();
        let mut rest = &sorted[..];
        while let [first, later @ ..] = rest {
            let stride = later.first().map_or(1, |second| second - first);
            let steps = rest.windows(2).take_while(|two| two[1] - two[0] == stride);
            let count = steps.count() + 1;
            runs.push(Self {
                context,
                remote,
                first: *first,
                stride,
                count: count as u32,
            });
            rest = &rest[count..];
        }
        runs
    }

    pub(crate) fn encode(&self) -> [u64; Self::WORDS] {
        [
            self.context,
            u64::from(self.first) << 32 | u64::from(self.remote),
            u64::from(self.stride) << 32 | u64::from(self.count),
        ]
    }

    pub(crate) fn decode([context, start, shape]: [u64; Self::WORDS]) -> Option<Self> {
        Some(Self {
            context,
            remote: start & 1 == 1,
            first: (start >> 32) as u32,
            stride: (shape >> 32) as u32,
            count: shape as u32,
        })
    }
}

//! The partners of a collective, and a rank's neighbours:
//!
//! ```text
//! Intercomm_create on left with 3 tag 7 via world; neighbours on grid sources 1 destinations 1,3
//! Neighbor_alltoall on grid needing 1; posted from 1 tag 0 on grid internal
//! ```

use snapshot::*;

use super::{Sketch, set, value};

fn ranks(text: &str, key: &str) -> RankSet {
    value(text, key).map(set).unwrap_or_default()
}

impl Sketch {
    pub(super) fn partners(&self, text: &str) -> Option<Box<Partners>> {
        value(text, "with").or(value(text, "needing"))?;
        Some(Box::new(Partners {
            named: ranks(text, "with"),
            awaited: ranks(text, "needing"),
            tag: value(text, "tag").map(|tag| tag.parse().unwrap()),
            peer_comm: value(text, "via").and_then(|name| self.comm(&format!("on {name}"))),
        }))
    }

    pub(super) fn neighbours(&self, text: &str) -> Neighbours {
        Neighbours {
            comm: self.comm(text).unwrap(),
            sources: ranks(text, "sources"),
            destinations: ranks(text, "destinations"),
        }
    }
}

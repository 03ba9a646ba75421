//! A gap in JSON: in words for scripts, and as data for us.

use schemars::JsonSchema;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

use super::{GapKind, Missing, ONLY_ARGUMENTS};
use crate::RankSet;

/// Something that could not be read, why, and what would supply it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(super) struct Gap {
    ranks: RankSet,
    kind: GapKind,
    /// A clause without a full stop: "the process ended during the attach".
    reason: String,
    /// An instruction without a full stop: "build with -g".
    remedy: Option<String>,
    /// The host that says so, if it could inspect none of its ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    /// What `kind`, `reason` and `remedy` were worded from.
    #[serde(default, deserialize_with = "if_known")]
    #[serde(skip_serializing_if = "Option::is_none")]
    missing: Option<Missing>,
    /// The blocked calls' arguments were read instead.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    only_arguments: bool,
}

/// Another version may have codes that this one lacks. Its words are then all that we have.
fn if_known<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Missing>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Code {
        Known(Missing),
        Unknown(IgnoredAny),
    }
    Ok(match Code::deserialize(input)? {
        Code::Known(missing) => Some(missing),
        Code::Unknown(_) => None,
    })
}

impl From<super::Gap> for Gap {
    fn from(gap: super::Gap) -> Self {
        Self {
            kind: gap.kind(),
            reason: gap.reason(),
            remedy: gap.remedy().map(String::from),
            ranks: gap.ranks,
            host: gap.host,
            only_arguments: gap.only_arguments,
            missing: Some(gap.missing).filter(|it| !matches!(it, Missing::Other { .. })),
        }
    }
}

impl From<Gap> for super::Gap {
    fn from(saved: Gap) -> Self {
        match saved.missing {
            None => migrate(saved),
            Some(missing) => Self {
                ranks: saved.ranks,
                host: saved.host,
                missing,
                only_arguments: saved.only_arguments,
            },
        }
    }
}

/// Older reports have only the words. Those that fit no sentence of ours stay as they are, and
/// redaction then trusts none of them.
fn migrate(saved: Gap) -> super::Gap {
    let placed = saved.reason.strip_prefix("on ");
    let placed = placed.and_then(|it| it.split_once(", "));
    let clause = placed.map_or(&*saved.reason, |(_, clause)| clause);
    let bare = clause.strip_suffix(ONLY_ARGUMENTS);
    let gap = |missing, only_arguments| super::Gap {
        ranks: saved.ranks.clone(),
        host: placed.map(|(host, _)| host.into()),
        missing,
        only_arguments,
    };
    let mut known = Missing::with_reason(bare.unwrap_or(clause)).map(|it| gap(it, bare.is_some()));
    let known = known.find(|it| it.kind() == saved.kind && it.remedy() == saved.remedy.as_deref());
    let other = Missing::Other {
        kind: saved.kind,
        reason: clause.into(),
        remedy: saved.remedy.clone(),
    };
    known.unwrap_or_else(|| gap(other, false))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{AS_ROOT, Gap, Missing};

    #[test]
    fn words_alone_give_back_the_gap_that_they_were_made_from() {
        let text = String::from;
        let cases = [
            Missing::NoProcess,
            Missing::OtherUser {
                user: text("erin"),
                privilege: text(AS_ROOT),
                pid: 7,
            },
            Missing::ManyHostsUnreachable {
                hosts: text("a, b"),
                complaint: text("a: no (x); b: {y}"),
                more: 3,
            },
            Missing::NoUnwindTable {
                file: text("/my files/lib (2).so"),
            },
            Missing::OtherWorld {
                launched: 4,
                world: 1,
            },
            Missing::inconsistent("Open MPI", "request pools"),
        ];
        for missing in cases {
            for (host, only_arguments) in [(None, false), (Some(text("n1")), true)] {
                let gap = Gap {
                    host,
                    only_arguments,
                    ..Gap::new(crate::Rank(1), missing.clone())
                };
                let words = json!({
                    "ranks": "1", "kind": gap.kind(), "reason": gap.reason(), "remedy": gap.remedy(),
                });
                for saved in [words, json!(gap)] {
                    assert_eq!(serde_json::from_value::<Gap>(saved).unwrap(), gap);
                }
            }
        }
    }
}

//! Who has joined a round, and what can be said of those who have not.

use std::{collections::HashSet, fmt};

use itertools::Itertools;
use railcheck_api::protocol::{Joining, Progress};
use railcheck_model::{Code, Finding, Text, hostlist};

use super::{brief, error};

/// How large a node says that its job is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Size {
    Nodes(u32),
    Ranks(u32),
    Elastic { least: u32, most: u32 },
}

impl Size {
    pub(crate) fn of(joining: &Joining) -> Self {
        match (joining.node_count, joining.most_nodes) {
            (Some(least), Some(most)) => Self::Elastic { least, most },
            (Some(count), None) => Self::Nodes(count),
            (None, _) => Self::Ranks(joining.world_size.unwrap_or(0)),
        }
    }

    pub(super) fn number(self) -> u32 {
        let (Self::Nodes(number) | Self::Ranks(number) | Self::Elastic { least: number, .. }) =
            self;
        number
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Self::Nodes(_) | Self::Elastic { .. } => "nodes",
            Self::Ranks(_) => "ranks",
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Elastic { least, most } => write!(formatter, "{least} to {most} nodes"),
            _ => write!(formatter, "{} {}", self.number(), self.unit()),
        }
    }
}

pub(crate) struct Presence<'a> {
    members: &'a [&'a Joining],
    /// The size that most members give.
    pub(super) size: Size,
    /// In the unit of `size`.
    pub(super) present: u32,
}

/// Absent nodes are known by name, by rank, or only by their number.
struct Absent {
    names: Vec<Text>,
    phrase: String,
}

impl<'a> Presence<'a> {
    pub(crate) fn of(members: &'a [&'a Joining]) -> Self {
        let sizes = members.iter().map(|member| Size::of(member)).counts();
        let commonest = sizes.into_iter().max_by_key(|&(size, count)| (count, size));
        let size = commonest.map_or(Size::Nodes(0), |(size, _)| size);
        let weight = |member: &&Joining| match size {
            Size::Nodes(_) | Size::Elastic { .. } => 1,
            Size::Ranks(_) => member.local_size.unwrap_or(0),
        };
        Self { members, size, present: members.iter().map(weight).fold(0, u32::saturating_add) }
    }

    /// The size of the job in nodes, as far as it is known.
    pub(crate) fn node_count(&self) -> usize {
        match self.size {
            Size::Nodes(count) | Size::Elastic { least: count, .. } => {
                self.members.len().max(count as usize)
            }
            Size::Ranks(_) => {
                self.members.len() + self.absent().map_or(0, |absent| absent.names.len())
            }
        }
    }

    pub(crate) fn progress(&self) -> Option<Progress> {
        let awaited = self.absent()?.phrase.into();
        Some(Progress {
            present: self.present,
            expected: self.size.number(),
            awaited,
            reports: false,
            peers_are_running: false,
        })
    }

    /// `notes` say what an earlier round had to do with it.
    pub(crate) fn missing(&self, notes: impl Iterator<Item = (String, String)>) -> Option<Finding> {
        let Absent { names, phrase } = self.absent()?;
        let (present, expected, unit) = (self.present, self.size.number(), self.size.unit());
        let joined =
            (brief(self.members.iter().map(|member| &member.inventory.node)), "joined".into());
        let remedy = match self.members.iter().all(|member| member.inventory.context.pod.is_some())
        {
            true => {
                "see in `kubectl get pods` whether those pods are Pending or failing; if they are \
                 only slow to start, raise RAILCHECK_TIMEOUT"
            }
            false => {
                "see whether the job started there and can reach the rendezvous; if it is only \
                 slow to start, raise --timeout"
            }
        };
        Some(error(
            Code::NodeMissing,
            names,
            |_| format!("{phrase} did not join in time; {present} of {expected} {unit} did"),
            std::iter::once(joined).chain(notes),
            remedy,
        ))
    }

    fn absent(&self) -> Option<Absent> {
        if matches!(self.size, Size::Elastic { .. })
            && !self.members.iter().any(|member| member.is_head)
        {
            return Some(Absent { names: Vec::new(), phrase: "the job's first node".into() });
        }
        let lacking = self.size.number().checked_sub(self.present).filter(|&count| count > 0)?;
        let ranks = self.absent_ranks();
        if let Some(names) = self.absent_names(ranks.as_deref()) {
            return Some(Absent { phrase: brief(&names), names });
        }
        Some(match ranks {
            Some(ranks) => {
                let numbers = ranks.iter().map(|rank| rank.to_string().into()).collect_vec();
                let noun = if ranks.len() == 1 { "node rank" } else { "node ranks" };
                let names = numbers.iter().map(|rank| format!("rank{rank}").into()).collect();
                Absent { names, phrase: format!("{noun} {}", brief(&numbers)) }
            }
            None => {
                let phrase = format!("{lacking} of the job's {}", self.size.unit());
                Absent { names: Vec::new(), phrase }
            }
        })
    }

    fn absent_ranks(&self) -> Option<Vec<u32>> {
        let Size::Nodes(count) = self.size else { return None };
        let taken: HashSet<_> =
            self.members.iter().map(|member| member.node_rank).collect::<Option<_>>()?;
        Some((0..count).filter(|rank| !taken.contains(rank)).collect())
    }

    /// From the launcher's host list, by name if it spells names as the nodes do, else by place.
    fn absent_names(&self, ranks: Option<&[u32]>) -> Option<Vec<Text>> {
        let listed =
            hostlist::expand(self.members.iter().find_map(|member| member.nodes.as_ref())?).ok()?;
        let present: HashSet<_> =
            self.members.iter().map(|member| &member.inventory.node).collect();
        let others = listed.iter().filter(|name| !present.contains(name)).cloned().collect_vec();
        if listed.len() - others.len() == present.len() && !others.is_empty() {
            return Some(others);
        }
        let ranks = ranks.filter(|_| listed.len() == self.size.number() as usize)?;
        ranks.iter().map(|&rank| listed.get(rank as usize).cloned()).collect()
    }
}

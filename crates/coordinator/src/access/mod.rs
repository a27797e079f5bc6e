//! Who a caller is, and what it may do.

mod kubernetes;
mod munge;
mod site;
mod watched;

use std::time::Duration;

use railcheck_api::{Status, history::RoundQuery, tls::Verified};
use railcheck_model::Text;
use tokio::time::Instant;

pub use self::{
    kubernetes::{BoundToken, TokenReviewer},
    munge::{Munge, munge_user},
    site::{Site, SiteFiles, parse_tokens},
};
use crate::connections::Slot;

pub(crate) const ANONYMOUS: &str = "anonymous";
/// An agent then connects again, so a token that was stolen does not serve for ever.
const TIME_A_REVIEW_HOLDS: Duration = Duration::from_secs(24 * 3600);

pub enum Access {
    /// Anyone who can connect may do anything.
    Open,
    /// An embedded coordinator: one job's joins and nothing else.
    Job(Text),
    Site(Box<Site>),
}

/// What a connection shows before any call.
pub(crate) enum Security {
    Plain,
    Tls(Option<Verified>, Slot),
    /// Served only to be told this.
    Refused(Status),
}

pub(crate) enum Caller {
    Anyone,
    MemberOf(Text),
    User {
        name: Text,
        is_administrator: bool,
    },
    Node(Verified),
    /// An agent whose token Kubernetes has reviewed.
    Pod {
        node: Text,
        since: Instant,
    },
}

impl Access {
    pub(crate) async fn admit(
        &self,
        security: &Security,
        credential: Option<&str>,
    ) -> Result<Caller, Status> {
        match (self, security) {
            (_, Security::Refused(status)) => Err(status.clone()),
            (Self::Open, _) => Ok(Caller::Anyone),
            (Self::Job(job), _) => Ok(Caller::MemberOf(job.clone())),
            (Self::Site(site), Security::Tls(shown, slot)) => {
                let caller = site.admit(shown.as_ref(), credential).await?;
                slot.identify(&caller.holder()).map(|()| caller)
            }
            (Self::Site(_), Security::Plain) => {
                Err(Status::unauthenticated("this coordinator needs TLS: pass --ca"))
            }
        }
    }

    /// Fails once the certificate with which an agent was admitted has expired or been revoked.
    pub(crate) fn readmit(&self, caller: &Caller) -> Result<(), Status> {
        match (self, caller) {
            (Self::Site(site), Caller::Node(certificate)) => site.readmit(certificate),
            (_, Caller::Pod { since, .. }) if since.elapsed() > TIME_A_REVIEW_HOLDS => {
                Err(Status::unavailable("it is time to show a fresh token"))
            }
            _ => Ok(()),
        }
    }
}

fn another_job() -> Status {
    Status::failed_precondition("it serves another job; all nodes need the same --job")
}

fn only_joins() -> Status {
    Status::permission_denied("this is one job's rendezvous, not a site's coordinator")
}

impl Caller {
    /// The principal under which this caller checks nodes and reads its history.
    pub(crate) fn user(&self) -> Result<Text, Status> {
        match self {
            Self::Anyone => Ok(ANONYMOUS.into()),
            Self::User { name, .. } => Ok(name.clone()),
            Self::MemberOf(_) => Err(only_joins()),
            Self::Node(_) => {
                Err(Status::permission_denied("a node's certificate is only for its agent"))
            }
            Self::Pod { .. } => Err(Status::permission_denied("this token is only for an agent")),
        }
    }

    pub(crate) fn member_of(&self, job: &str) -> Result<Text, Status> {
        match self {
            Self::MemberOf(own) if own == job => Ok(ANONYMOUS.into()),
            Self::MemberOf(_) => Err(another_job()),
            _ => self.user(),
        }
    }

    pub(crate) fn agent_of(&self, node: &str) -> Result<(), Status> {
        match self {
            Self::Anyone => Ok(()),
            Self::Node(certificate) if certificate.names(node) => Ok(()),
            Self::Node(_) => {
                Err(Status::permission_denied(format!("the certificate does not name {node}")))
            }
            Self::Pod { node: own, .. } if own == node => Ok(()),
            Self::Pod { node: own, .. } => {
                Err(Status::permission_denied(format!("the token is bound to {own}, not {node}")))
            }
            Self::User { .. } => Err(Status::permission_denied(
                "only a node's certificate can publish its inventory",
            )),
            Self::MemberOf(_) => Err(only_joins()),
        }
    }

    /// Whose share of the limits this caller uses.
    fn holder(&self) -> Text {
        match self {
            Self::User { name, .. } => name.clone(),
            Self::Node(certificate) => certificate.fingerprint().into(),
            Self::Pod { node, .. } => format!("node {node}").into(),
            Self::Anyone | Self::MemberOf(_) => ANONYMOUS.into(),
        }
    }

    /// The one user whose jobs this caller may see, or `None` for everyone's.
    pub(crate) fn sees_only(&self) -> Result<Option<Text>, Status> {
        Ok(Some(self.user()?).filter(|_| !self.is_administrator()))
    }

    pub(crate) fn restrict(&self, mut query: RoundQuery) -> Result<RoundQuery, Status> {
        match self.sees_only()? {
            Some(user) if *query.principal.get_or_insert(user.clone()) != user => {
                Err(Status::permission_denied(format!("{user} cannot see others' jobs")))
            }
            _ => Ok(query),
        }
    }

    pub(crate) fn is_administrator(&self) -> bool {
        matches!(self, Self::Anyone | Self::User { is_administrator: true, .. })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reviewed_token_serves_one_nodes_agent_for_a_day() {
        let pod = Caller::Pod { node: "n1".into(), since: Instant::now() };
        assert!(pod.agent_of("n1").is_ok() && pod.agent_of("n2").is_err() && pod.user().is_err());
        tokio::time::advance(TIME_A_REVIEW_HOLDS).await;
        assert!(Access::Open.readmit(&pod).is_ok());
        tokio::time::advance(Duration::from_secs(1)).await;
        assert!(Access::Open.readmit(&pod).is_err());
    }
}

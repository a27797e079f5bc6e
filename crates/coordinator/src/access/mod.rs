//! Who a caller is, and what it may do.

mod munge;
mod site;
mod watched;

use railcheck_api::{Status, history::RoundQuery, tls::Verified};
use railcheck_model::Text;

pub use self::{
    munge::{Munge, munge_user},
    site::{Site, SiteFiles, parse_tokens},
};
use crate::connections::Slot;

pub(crate) const ANONYMOUS: &str = "anonymous";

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
    User { name: Text, is_administrator: bool },
    Node(Verified),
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

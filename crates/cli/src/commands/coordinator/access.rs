//! The flags that say who may call.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use railcheck_coordinator::{Access, Munge, Site, SiteFiles, TokenReviewer};
use railcheck_model::Text;

use crate::{connection::IdentityArgs, exit::Failure};

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub(super) struct AccessArgs {
    /// The certificate of the CA that vouches for nodes
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    identity: IdentityArgs,
    /// Lines of `USER TOKEN`, for users who have no MUNGE
    #[arg(long, value_name = "FILE")]
    tokens: Option<PathBuf>,
    /// munged's socket [default: MUNGE's own]
    #[arg(long, value_name = "PATH")]
    munge_socket: Option<PathBuf>,
    /// The Kubernetes service account whose pods may each be their own node's agent
    #[arg(long, value_name = "NAMESPACE:NAME")]
    agent_account: Option<String>,
    /// Users who may see everyone's jobs
    #[arg(long, default_value = "root", value_delimiter = ',', value_name = "USER")]
    admin: Vec<Text>,
    /// Listen beyond loopback in plain text, where anyone can speak for any node or user
    #[arg(long)]
    pub(super) insecure: bool,
}

impl AccessArgs {
    pub(super) fn access(&self) -> Result<Access, Failure> {
        let reviewer = self.agent_account.as_deref().map(TokenReviewer::new).transpose();
        let reviewer = reviewer.context("--agent-account").map_err(Failure::bad_input)?;
        let is_open = self.tokens.is_none() && reviewer.is_none();
        let site = match (self.ca.clone(), self.identity.identity()?) {
            (_, Some(_)) if self.insecure => {
                Err(anyhow!("--insecure and --cert contradict each other"))
            }
            (Some(ca), Some(identity)) => {
                let files = SiteFiles { ca, identity, tokens: self.tokens.clone() };
                Site::new(
                    files,
                    Munge::new(self.munge_socket.clone()),
                    reviewer,
                    self.admin.clone(),
                )
            }
            (None, None) if is_open => return Ok(Access::Open),
            // A site's config file may hold a CA for its clients.
            (Some(_), None) if self.insecure && is_open => return Ok(Access::Open),
            _ => Err(anyhow!(
                "TLS needs all of --ca, --cert and --key, and --tokens and --agent-account need TLS"
            )),
        };
        Ok(Access::Site(site.map_err(Failure::bad_input)?.into()))
    }
}

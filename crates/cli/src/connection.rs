//! The flags that say how to reach a coordinator.

use std::{path::PathBuf, sync::Arc};

use anyhow::{anyhow, bail, ensure};
use railcheck_api::{
    Address, Dial, Tcp,
    client::{Client, Credential, Pace},
    tls::{Identity, Tls},
};
use railcheck_coordinator::Munge;
use serde::{Deserialize, Serialize};

use crate::{exit::Failure, files, values};

#[derive(Clone, Serialize, Deserialize, clap::Args)]
#[command(next_help_heading = "Coordinator")]
pub(crate) struct ConnectionArgs {
    /// The coordinator as HOST[:PORT], or a list of those that stand in for each other
    #[arg(long, value_delimiter = ',', value_name = "ADDR")]
    pub(crate) coordinator: Vec<Address>,
    /// The certificate of the CA that vouches for the coordinator. Turns on TLS
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Talk in plain text, even beyond loopback
    #[arg(long)]
    insecure: bool,
}

#[derive(Clone, Serialize, Deserialize, clap::Args)]
pub(crate) struct TokenArgs {
    /// A file that holds your token for the coordinator, or the job's for --rendezvous
    #[arg(long, value_name = "FILE", help_heading = "Coordinator")]
    token_file: Option<PathBuf>,
    /// munged's socket, for use without a token [default: MUNGE's own]
    #[arg(long, value_name = "PATH", help_heading = "Coordinator")]
    pub(crate) munge_socket: Option<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct IdentityArgs {
    /// This host's certificate
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
}

impl TokenArgs {
    pub(crate) fn token(&self) -> Result<Option<String>, Failure> {
        let read = |path: &PathBuf| files::read_small(path, values::token);
        self.token_file.as_ref().map(read).transpose().map_err(Failure::bad_input)
    }
}

impl IdentityArgs {
    pub(crate) fn identity(&self) -> Result<Option<Identity>, Failure> {
        identity(&self.cert, &self.key, "--cert and --key")
    }
}

/// Checked here, since either flag may have come from the config file.
pub(crate) fn identity(
    cert: &Option<PathBuf>,
    key: &Option<PathBuf>,
    flags: &str,
) -> Result<Option<Identity>, Failure> {
    if cert.is_some() != key.is_some() {
        return Err(Failure::bad_input(anyhow!("{flags} go together")));
    }
    Ok(cert.clone().zip(key.clone()).map(|(certificate, key)| Identity { certificate, key }))
}

impl ConnectionArgs {
    pub(crate) fn user_client(&self, user: &TokenArgs) -> Result<Client, Failure> {
        let pace = if self.coordinator.len() > 1 { Pace::JOB_WITH_STANDBYS } else { Pace::JOB };
        let credential: Box<dyn Credential> = match user.token()? {
            Some(token) => Box::new(format!("Bearer {token}")),
            None => Box::new(Munge::new(user.munge_socket.clone())),
        };
        // A credential is never sent in plain text.
        Ok(self.client(pace, None)?.with_credential(self.authority().map(|_| credential)))
    }

    pub(crate) fn client(&self, pace: Pace, identity: Option<Identity>) -> Result<Client, Failure> {
        let dial = self.dial(identity).map_err(Failure::bad_input)?;
        Ok(Client::new(self.coordinator.clone(), dial, pace))
    }

    pub(crate) fn authority(&self) -> Option<&PathBuf> {
        self.ca.as_ref().filter(|_| !self.insecure)
    }

    fn dial(&self, identity: Option<Identity>) -> anyhow::Result<Arc<dyn Dial>> {
        ensure!(
            !self.coordinator.is_empty(),
            "no coordinator is named: pass --coordinator HOST, or set it in the config file"
        );
        if let Some(ca) = self.authority() {
            return Ok(Arc::new(Tls::new(ca.clone(), identity)?));
        }
        ensure!(identity.is_none() || self.insecure, "--cert needs --ca");
        match self.coordinator.iter().find(|address| !self.insecure && !address.is_loopback()) {
            Some(remote) => bail!("{remote} is beyond loopback: pass --ca for TLS, or --insecure"),
            None => Ok(Arc::new(Tcp)),
        }
    }
}

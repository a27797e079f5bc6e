//! The flags that say how to reach a coordinator.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, anyhow};
use railcheck_api::{
    Address, Tcp,
    client::{Client, Pace},
};

use crate::{exit::Failure, files};

#[derive(clap::Args)]
#[command(next_help_heading = "Coordinator")]
pub(crate) struct ConnectionArgs {
    /// The coordinator as HOST[:PORT], or a list of those that stand in for each other
    #[arg(long, value_delimiter = ',', value_name = "ADDR")]
    pub(crate) coordinator: Vec<Address>,
    /// Talk in plain text beyond loopback
    #[arg(long)]
    insecure: bool,
}

#[derive(clap::Args)]
pub(crate) struct TokenArgs {
    /// A file that holds your token for the coordinator, or the job's for --rendezvous
    #[arg(long, value_name = "FILE", help_heading = "Coordinator")]
    token_file: Option<PathBuf>,
}

impl TokenArgs {
    pub(crate) fn token(&self) -> Result<Option<String>, Failure> {
        let read = |path: &PathBuf| {
            let token = Some(files::read_text(path)?.trim().to_owned()).filter(|it| !it.is_empty());
            token.with_context(|| format!("{}: holds no token", path.display()))
        };
        self.token_file.as_ref().map(read).transpose().map_err(Failure::bad_input)
    }
}

impl ConnectionArgs {
    pub(crate) fn user_client(&self, _token: &TokenArgs) -> Result<Client, Failure> {
        self.client(if self.coordinator.len() > 1 { Pace::JOB_WITH_STANDBYS } else { Pace::JOB })
    }

    pub(crate) fn client(&self, pace: Pace) -> Result<Client, Failure> {
        if self.coordinator.is_empty() {
            return Err(Failure::bad_input(anyhow!(
                "no coordinator is named: pass --coordinator HOST, or set it in the config file"
            )));
        }
        if let Some(remote) = self.coordinator.iter().find(|it| !self.insecure && !it.is_loopback())
        {
            return Err(Failure::bad_input(anyhow!(
                "{remote} is beyond loopback: pass --insecure to talk to it in plain text"
            )));
        }
        Ok(Client::new(self.coordinator.clone(), Arc::new(Tcp), pace))
    }
}

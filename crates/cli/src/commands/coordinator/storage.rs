//! The flags that say where verdicts are kept.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use railcheck_api::{
    Address, Dial, Tcp,
    client::{Client, Pace},
    tls::Tls,
};
use railcheck_coordinator::{
    Service,
    store::{Disk, Election, Etcd, Journal},
};

use crate::{
    connection,
    exit::Failure,
    values::{self, EtcdMember},
};

#[derive(clap::Args)]
#[command(next_help_heading = "Storage")]
pub(super) struct StorageArgs {
    /// Where verdicts are kept [default: /var/lib/railcheck, or ~/.local/state/railcheck for a user]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// How long verdicts are kept, with a unit
    #[arg(long, default_value = "7d", value_name = "TIME", value_parser = values::retention)]
    retention: Duration,
    /// etcd's members. Coordinators that share them elect a leader, and keep verdicts there
    #[arg(long, value_delimiter = ',', value_name = "URL", value_parser = values::etcd_member)]
    etcd: Vec<EtcdMember>,
    /// The start of railcheck's keys in etcd
    #[arg(long, default_value = "/railcheck/", value_name = "PREFIX")]
    etcd_prefix: String,
    /// etcd's own --quota-backend-bytes, of which one user's verdicts get at most a third
    #[arg(long, default_value_t = 2 << 30, value_name = "N")]
    etcd_quota_bytes: u64,
    /// The certificate of the CA that vouches for etcd. Turns on TLS
    #[arg(long, value_name = "FILE")]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, value_name = "FILE")]
    etcd_key: Option<PathBuf>,
}

pub(super) struct Storage {
    place: Place,
    retention: Duration,
}

enum Place {
    Disk(Arc<Disk>),
    Etcd(Arc<Election>),
}

impl StorageArgs {
    pub(super) fn open(&self, insecure: bool) -> Result<Storage, Failure> {
        let place = if self.etcd.is_empty() {
            let folder = self.state_dir.clone().or_else(usual_state_dir);
            let folder = folder.context("pass --state-dir").map_err(Failure::bad_input)?;
            let disk =
                Disk::open(&folder).with_context(|| format!("--state-dir {}", folder.display()));
            Place::Disk(disk.map_err(Failure::bad_input)?.into())
        } else {
            let identity = connection::identity(
                &self.etcd_cert,
                &self.etcd_key,
                "--etcd-cert and --etcd-key",
            )?;
            let dial: Arc<dyn Dial> = match self.etcd_ca.clone() {
                Some(ca) => Arc::new(Tls::new(ca, identity).map_err(Failure::bad_input)?),
                None => Arc::new(Tcp),
            };
            let addresses = self.etcd_addresses(insecure).map_err(Failure::bad_input)?;
            let etcd = Etcd(Client::new(addresses, dial, Pace::STORE));
            Place::Etcd(Election::new(etcd, &self.etcd_prefix, self.etcd_quota_bytes))
        };
        Ok(Storage { place, retention: self.retention })
    }

    fn etcd_addresses(&self, insecure: bool) -> Result<Vec<Address>> {
        let check = |EtcdMember { address, is_tls }: &EtcdMember| match (
            is_tls,
            self.etcd_ca.is_some(),
        ) {
            (Some(true), false) => bail!("--etcd https://{address} needs --etcd-ca"),
            (Some(false), true) => {
                bail!("--etcd http://{address} and --etcd-ca contradict each other")
            }
            (None, false) if !insecure && !address.is_loopback() => {
                bail!(
                    "--etcd {address} is beyond loopback: pass --etcd-ca, or write http://{address}"
                )
            }
            _ => Ok(address.clone()),
        };
        self.etcd.iter().map(check).collect()
    }
}

fn usual_state_dir() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let of_root = || rustix::process::geteuid().is_root().then(|| "/var/lib".into());
    let of_user =
        || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    // systemd sets the first.
    variable("STATE_DIRECTORY").or_else(|| Some(of_root().or_else(of_user)?.join("railcheck")))
}

impl Storage {
    /// Has the service lead whenever it may.
    pub(super) async fn serve(&self, service: &Service) -> Failure {
        match &self.place {
            Place::Disk(disk) => {
                let journal = Arc::new(Journal::new(disk.clone()));
                service.lead(journal.clone()).await;
                match journal.keep_for(self.retention).await {}
            }
            Place::Etcd(election) => {
                Failure::bad_input(election.run(service, self.retention).await)
            }
        }
    }

    pub(super) async fn close(&self) {
        match &self.place {
            Place::Disk(disk) => disk.close(),
            Place::Etcd(election) => election.resign().await,
        }
    }
}

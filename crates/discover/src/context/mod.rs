//! What only the job's own process can see, and the host's name.

mod host;
mod job;
mod libraries;
mod loader;
mod memlock;
mod nvlink;
mod program;
mod python;

use std::{net::IpAddr, path::Path, time::Duration};

pub use host::hostname;
pub(crate) use host::peer_memory;
use job::JobEnvironment;
pub use memlock::raise_memlock;
use railcheck_model::{Context, Env, Text};

use crate::{
    Scope,
    reading::{Gaps, LONG_DEADLINE, Reading},
};

/// A working resolver answers well within this. No job should wait out a dead one.
const RESOLVER_DEADLINE: Duration = Duration::from_millis(250);

pub(crate) struct Pending {
    env: Env,
    memlock_bytes: Option<u64>,
    peer_memory: Option<bool>,
    nvlink_domain: Option<Reading<Option<Text>>>,
    hostname_addresses: Reading<Option<Vec<IpAddr>>>,
    libraries: Option<Reading<Context>>,
}

pub(crate) fn start(sys: &Path, scope: &Scope) -> Pending {
    let job = match scope {
        Scope::Host => None,
        Scope::BeforeJob => Some(JobEnvironment::of_this_process(&[], &[])),
        Scope::Job { command, libraries } => {
            Some(JobEnvironment::of_this_process(command, libraries))
        }
    };
    Pending {
        hostname_addresses: Reading::start(host::OWN_NAME, RESOLVER_DEADLINE, host::resolve),
        peer_memory: host::peer_memory(sys),
        nvlink_domain: nvlink::start(Path::new(nvlink::IMEX_CHANNELS), "nvidia-smi".into()),
        env: job.as_ref().map(JobEnvironment::network_variables).unwrap_or_default(),
        memlock_bytes: job.as_ref().and_then(|_| memlock::hard_limit()),
        libraries: job.map(|job| {
            let read =
                if *scope == Scope::BeforeJob { libraries::read_settings } else { libraries::read };
            Reading::start(libraries::WHAT, LONG_DEADLINE, move |gaps| read(&job, gaps))
        }),
    }
}

impl Pending {
    pub(crate) fn finish(self, gaps: &mut Gaps) -> Context {
        let libraries = self.libraries.and_then(|reading| reading.finish(gaps)).unwrap_or_default();
        Context {
            env: self.env,
            memlock_bytes: self.memlock_bytes,
            peer_memory: self.peer_memory,
            nvlink_domain: self.nvlink_domain.and_then(|reading| reading.finish(gaps)?),
            hostname_addresses: self.hostname_addresses.finish(gaps).flatten(),
            ..libraries
        }
    }
}

#[cfg(feature = "fuzz")]
pub(crate) fn fuzz(bytes: &[u8]) {
    libraries::fuzz(bytes);
    loader::fuzz(bytes);
    program::named_interpreter(bytes);
    python::sees_the_system(&String::from_utf8_lossy(bytes));
}

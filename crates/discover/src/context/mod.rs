//! What only the job's own process can see, and the host's name.

mod host;
mod memlock;

use std::{net::IpAddr, path::Path, time::Duration};

pub use host::hostname;
pub use memlock::raise_memlock;
use railcheck_model::{Context, variables};

use crate::{
    Scope,
    reading::{Gaps, Reading},
};

/// A working resolver answers well within this. No job should wait out a dead one.
const RESOLVER_DEADLINE: Duration = Duration::from_millis(250);

pub(crate) struct Pending {
    known: Context,
    hostname_addresses: Reading<Option<Vec<IpAddr>>>,
}

pub(crate) fn start(sys: &Path, scope: &Scope) -> Pending {
    let hostname_addresses = Reading::start(host::OWN_NAME, RESOLVER_DEADLINE, host::resolve);
    let mut known = Context { peer_memory: host::peer_memory(sys), ..Context::default() };
    if let Scope::Job { .. } = scope {
        let all = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        known.env = all.collect();
        known.env.retain(|name, _| variables::is_relevant(name));
        known.memlock_bytes = memlock::hard_limit();
    }
    Pending { known, hostname_addresses }
}

impl Pending {
    pub(crate) fn finish(self, gaps: &mut Gaps) -> Context {
        Context { hostname_addresses: self.hostname_addresses.finish(gaps).flatten(), ..self.known }
    }
}

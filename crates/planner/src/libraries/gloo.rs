//! Gloo, and TensorPipe beside it in PyTorch. Left alone they advertise whatever the hostname
//! resolves to, 127.0.1.1 included.

use railcheck_model::{Context, Library, LibraryShare};

use super::{Module, Settings, Setup, TCP};

const GLOO: &str = "GLOO_SOCKET_IFNAME";
const TENSORPIPE: &str = "TP_SOCKET_IFNAME";

pub(super) struct Gloo;

impl Module for Gloo {
    fn library(&self) -> Library {
        Library::Gloo
    }

    fn prefixes(&self) -> &'static [&'static str] {
        &["GLOO_", "TP_"]
    }

    /// It is part of every PyTorch.
    fn is_found(&self, _: &Context) -> bool {
        true
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        setup.name_interfaces(GLOO, |list| list.split(',').collect());
        setup.name_interfaces(TENSORPIPE, |name| vec![name]);
        TCP
    }

    fn mend_alone(&self, settings: &mut Settings) {
        settings.mend_interfaces_alone(GLOO);
    }
}

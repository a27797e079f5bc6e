//! vLLM and SGLang, which each advertise one address of their host.

use railcheck_model::{Context, Library, LibraryShare};

use super::{Module, Setup, TCP, sockets::owner_of};

pub(super) struct Server {
    library: Library,
    variable: &'static [&'static str; 1],
}

pub(super) const VLLM: Server = Server { library: Library::Vllm, variable: &["VLLM_HOST_IP"] };
pub(super) const SGLANG: Server =
    Server { library: Library::Sglang, variable: &["SGLANG_HOST_IP"] };

impl Module for Server {
    fn library(&self) -> Library {
        self.library
    }

    fn prefixes(&self) -> &'static [&'static str] {
        self.variable
    }

    /// Only `--lib` asks for these: the address must match Ray's, which the plan may not govern.
    fn is_found(&self, _: &Context) -> bool {
        false
    }

    fn configure(&self, setup: &mut Setup) -> LibraryShare {
        let [variable] = *self.variable;
        let wishes = setup.wishes(variable, |node, address| {
            Vec::from_iter(owner_of(node, address).map(|it| it.name.as_str()))
        });
        if setup.grant(&wishes).is_none() {
            setup
                .compromise(&wishes)
                .iter()
                .for_each(|it| setup.settings.set(it.node, variable, it.ip()));
        }
        TCP
    }
}

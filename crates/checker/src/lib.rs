//! Checks a plan by working out what each library would select under it.
//!
//! It is written from the libraries' behaviour and shares no code with the planner, so that one
//! mistake cannot be in both. It reports only what the inventories show to be broken. Whether two
//! addresses reach each other is not among that, since a probe may know better.

mod agreement;
mod libraries;
mod node;
mod outline;
mod selection;

use railcheck_model::{Inventory, Library, Plan, Policy, Text, Transport, variables};
use rustc_hash::FxHashMap;

use crate::agreement::Agreement;
pub use crate::{
    node::Node,
    selection::{Data, Endpoint, Selection, Socket},
};

/// Something in a plan that cannot work.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// Absent if the fault is in the plan's own nodes, control network or rails.
    pub library: Option<Library>,
    pub node: Text,
    /// A clause about the node, such as `NCCL_SOCKET_IFNAME==eth9 matches no interface`.
    pub message: String,
}

/// A result whose error is a violation's message.
type Checked<T = ()> = Result<T, String>;

/// The first violation of each library in `plan.libraries`, and of the plan itself.
///
/// A library whose version is neither seen nor stated is taken to be recent.
pub fn check(inventories: &[&Inventory], policy: &Policy, plan: &Plan) -> Vec<Violation> {
    let mut unplanned: FxHashMap<&str, &Inventory> =
        inventories.iter().map(|it| (it.node.as_str(), *it)).collect();
    let mut found = Violations::default();
    let mut rails = Agreement::default();
    let mut libraries: Vec<_> =
        plan.libraries.iter().map(|it| (it, Agreement::default())).collect();
    for planned in &plan.nodes {
        let name = &planned.name;
        let Some(inventory) = unplanned.remove(name.as_str()) else {
            found.note(None, name, || Err("it is planned twice, or is not in the job".into()));
            continue;
        };
        let node = Node { inventory, policy, planned };
        found.note(None, name, || outline::check(node, plan, &mut rails));
        if let Err(forbidden) = variables::check_node(planned) {
            let (variables::Forbidden::Variable(variable)
            | variables::Forbidden::Value { name: variable, .. }) = &forbidden;
            found.note(libraries::reader_of(variable), name, || Err(forbidden.to_string()));
        }
        for ((library, claim), agreement) in &mut libraries {
            found.note(Some(**library), name, || {
                let mut selection = node.select(**library)?;
                // NVSHMEM has no TCP transport, so that claim is only about its bootstrap.
                if **library == Library::Nvshmem && claim.transport == Transport::Tcp {
                    selection.data = Data::Unknown;
                }
                if plan.transport == Transport::Local {
                    return Ok(());
                }
                agreement::check_claim(**library, **claim, &selection)?;
                agreement.admit(node, &selection)
            });
        }
    }
    if let Some(name) = unplanned.into_keys().min() {
        found.note(None, name, || Err("it has no entry in the plan".into()));
    }
    found.0
}

#[derive(Default)]
struct Violations(Vec<Violation>);

impl Violations {
    /// Runs a check, unless its subject has already failed one.
    fn note(&mut self, library: Option<Library>, node: &str, check: impl FnOnce() -> Checked) {
        if self.0.iter().all(|violation| violation.library != library)
            && let Err(message) = check()
        {
            self.0.push(Violation { library, node: node.into(), message });
        }
    }
}

/// Returns a formatted error unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}
pub(crate) use require;

#[cfg(test)]
mod tests;

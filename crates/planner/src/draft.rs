//! One run of the five steps. Each reads only those before it.

use itertools::Itertools;
use railcheck_libraries::addresses_named;
use railcheck_model::{Inventory, Library, Policy, Selector};

use crate::{
    baseline::{self, Baseline},
    guard::{Guarded, guard},
    scope::Scope,
    selection::Selection,
    settings::{EarlierSteps, settle},
    survey::{AddressUse, Job, Probed, Survey},
};

/// Beyond this, the addresses that variables name are most likely each node's own.
const MOST_ADDRESSES_NAMED: usize = 32;

pub(crate) struct Draft<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) survey: Survey<'a>,
    pub(crate) scope: Scope<'a>,
    pub(crate) baseline: Baseline<'a>,
    pub(crate) selection: Selection,
    pub(crate) guarded: Guarded,
}

impl<'a> Draft<'a> {
    pub(crate) fn of(job: &'a Job<'a>, policy: &'a Policy, probed: &'a Probed) -> Self {
        let nodes = &job.specimens();
        let libraries = baseline::libraries(nodes, policy);
        let takes_addresses = [Library::Byteps, Library::Vllm, Library::Sglang]
            .iter()
            .any(|own| libraries.contains(own));
        let address_use =
            if takes_addresses { AddressUse::Spelt } else { address_use(nodes, policy) };

        let survey = Survey::of(job, probed, &address_use);
        let scope = Scope::of(&survey, policy);
        let baseline = Baseline::of(&survey, policy, &libraries);
        let selection = Selection::of(&survey, &baseline, &scope, policy);
        let earlier = EarlierSteps {
            policy,
            survey: &survey,
            scope: &scope,
            baseline: &baseline,
            selection: &selection,
        };
        let guarded = guard(earlier, settle(earlier));
        Self { policy, survey, scope, baseline, selection, guarded }
    }
}

fn address_use(nodes: &[&Inventory], policy: &Policy) -> AddressUse {
    let selected =
        policy.include.iter().chain(&policy.exclude).filter_map(|selector| match selector {
            Selector::Network(network) => Some(*network),
            Selector::Glob(_) => None,
        });
    let named = selected.chain(nodes.iter().flat_map(|node| addresses_named(node)));
    let named = named.unique().take(MOST_ADDRESSES_NAMED + 1).collect_vec();
    if named.len() > MOST_ADDRESSES_NAMED { AddressUse::Spelt } else { AddressUse::Against(named) }
}

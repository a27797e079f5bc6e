//! torchrun before it has started. Kubeflow describes its jobs in the same terms.

mod store;

pub(super) use self::store::{name_the_stores_host, settle};
pub(crate) use self::store::{settle_typed, settle_unseen};
use super::{Command, Launch, job_id};
use crate::{
    Alone, Error, Rendezvous, Surroundings,
    command::is_known,
    torchrun::{GRAMMAR, Torchrun},
};

pub(super) const COMMAND: Command = Command {
    grammar: &GRAMMAR,
    add_config: |_, _| {},
    read: |options, _| Some(launch(&Torchrun::of(options))),
    settle,
};

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let Some(torchrun) = Torchrun::find(around) else { return Ok(None) };
    torchrun.node_range()?;
    torchrun.node_rank()?;
    Ok(Some(launch(&torchrun)))
}

fn launch(torchrun: &Torchrun) -> Launch {
    let range = torchrun.node_range().ok();
    let node_rank = torchrun.node_rank().ok().flatten();
    let host = torchrun.host().filter(|host| is_known(host));
    let run = torchrun.option("rdzv_id").filter(|id| is_known(id)).unwrap_or("none");
    let port = torchrun.port().unwrap_or(torchrun.default_port());
    let is_hosted = torchrun.is_hosted_by_a_node();
    Launch {
        // With no host, nothing here tells jobs apart, and an outer launcher's id is better.
        job: host.and_then(|_| job_id(format_args!("torchrun-{run}-{port}"))),
        id_may_repeat: host.is_some(),
        head: host.map(Into::into),
        node_count: range.and_then(|(least, most)| (least == most).then_some(least)),
        node_rank,
        rendezvous: host.filter(|_| is_hosted).map(|host| Rendezvous::at(host, node_rank)),
        alone: range.is_some_and(|(least, most)| least != most).then_some(Alone::Elastic),
        node_range: range.filter(|(least, most)| least < most && !torchrun.is_static()),
        takes_latecomers: !torchrun.is_static(),
        waits_at: Some(port).filter(|_| is_hosted && host.is_some() && torchrun.knows_port()),
        ..Launch::by("torchrun")
    }
}

//! Settles torchrun's own rendezvous: which node hosts its store, and each node's own address.

use std::net::{IpAddr, SocketAddr};

use crate::{
    command::is_known,
    options::Options,
    settlement::Settler,
    torchrun::{Torchrun, variable},
};

/// For the torchrun from which the job's identity comes.
pub(crate) fn settle_typed(torchrun: &Torchrun, settler: &mut Settler) {
    let source = settler.addresses.source;
    let mut settings = Vec::new();
    let typed_address = torchrun.option("local_addr").and_then(|text| text.parse::<IpAddr>().ok());
    if source.is_none() || typed_address != source {
        settings.push(("local_addr", settler.address.to_string()));
    }
    let conf = || with_host(torchrun.option("rdzv_conf"), settler.is_head());
    let place = match torchrun.is_static() {
        true => settler.identity.node_rank.map(|rank| ("node_rank", rank.to_string())),
        false => Some(("rdzv_conf", conf())),
    };
    if let Some(place) = place.filter(|_| torchrun.is_hosted_by_a_node()) {
        let port = torchrun.port().unwrap_or_else(|| match torchrun.host() {
            Some(_) => torchrun.default_port(),
            None => settler.derived_port(),
        });
        if source.is_none() {
            settings
                .push(("rdzv_endpoint", SocketAddr::new(settler.head.address, port).to_string()));
            // A worker inherits the variables of a torchrun that has already met.
            let has_met = settler.around.text("TORCHELASTIC_RUN_ID").is_some();
            settler.settlement.replaced = torchrun.host().filter(|_| !has_met).map(Into::into);
        }
        settings.push(place);
    }
    for (name, value) in settings {
        match torchrun.options.typed(name) {
            Some(_) => _ = settler.add(&torchrun.options, name, value),
            // A release that lacks the option ignores its variable.
            None => settler.set(&variable(name), value),
        }
    }
}

/// For a torchrun in a script. It may have been misread, so nothing that it is given is replaced.
pub(crate) fn settle(options: &Options, settler: &mut Settler) {
    let torchrun = Torchrun::of(options);
    if options.call.variable("PET_LOCAL_ADDR").is_none() {
        settler.set("PET_LOCAL_ADDR", settler.address);
    }
    let (host, head) = (torchrun.host(), settler.head.address);
    let lacks_host = host.is_none() && settler.spans_job;
    let backend = torchrun.option("rdzv_backend");
    if torchrun.is_static() {
        if let Some(rank) = settler.identity.node_rank.filter(|_| lacks_host) {
            settler.set("PET_MASTER_ADDR", head);
            settler.set("PET_MASTER_PORT", torchrun.port().unwrap_or(settler.derived_port()));
            settler.set("PET_NODE_RANK", rank);
        }
    } else if torchrun.is_hosted_by_a_node() || backend.is_some_and(|name| !is_known(name)) {
        if lacks_host {
            settler.set("PET_RDZV_ENDPOINT", SocketAddr::new(head, settler.derived_port()));
        }
        let conf = options.typed("rdzv_conf").or(options.call.variable("PET_RDZV_CONF"));
        name_the_stores_host(options, host, conf, options.typed("rdzv_conf").is_none(), settler);
    }
}

/// For a script that may start a torchrun where none was seen. These do no harm to one that works.
pub(crate) fn settle_unseen(settler: &mut Settler) {
    let call = settler.around.main_call();
    let is_one_of_several = settler.identity.local_size.is_some_and(|size| size > 1);
    let may_start_one = call.is_in_script || call.program() == "make";
    if !may_start_one || is_one_of_several || hostname_leads_to(settler.address, settler) {
        return;
    }
    if call.variable("PET_LOCAL_ADDR").is_none() {
        settler.set("PET_LOCAL_ADDR", settler.address);
    }
    let conf = call.variable("PET_RDZV_CONF");
    if settler.is_head() && !conf.is_some_and(|conf| conf.contains("is_host")) {
        settler.set("PET_RDZV_CONF", with_host(conf, true));
    }
}

/// c10d's store is hosted by the node whose hostname is the endpoint or resolves to it. Where
/// hostnames resolve to loopback, that is none of them.
pub(crate) fn name_the_stores_host(
    options: &Options,
    host: Option<&str>,
    conf: Option<&str>,
    takes_variable: bool,
    settler: &mut Settler,
) {
    let own = match host.filter(|host| is_known(host)) {
        Some(_) => settler.addresses.as_head,
        None => Some(settler.address).filter(|_| settler.is_head()),
    };
    let Some(own) = own else { return };
    let hostname = settler.around.hostname.as_str();
    let knows_itself =
        own.is_loopback() || host == Some(hostname) || hostname_leads_to(own, settler);
    if knows_itself || conf.is_some_and(|conf| conf.contains("is_host")) {
        return;
    }
    let conf = with_host(conf, true);
    if takes_variable && is_known(&conf) {
        settler.set("PET_RDZV_CONF", conf);
    } else if !settler.add(options, "rdzv_conf", conf) {
        settler.settlement.faults.push(format!(
            "the name {hostname} does not resolve to {own}, so with that endpoint no node will host \
             torchrun's c10d store; on {hostname}, add is_host=1 to the script's --rdzv-conf"
        ));
    }
}

/// Taken to be so where the resolver has not answered.
fn hostname_leads_to(address: IpAddr, settler: &Settler) -> bool {
    settler.addresses.of_hostname.as_ref().is_none_or(|all| all.contains(&address))
}

fn with_host(conf: Option<&str>, is_host: bool) -> String {
    let others = conf.map(|conf| format!("{conf},")).unwrap_or_default();
    format!("{others}is_host={}", u8::from(is_host))
}

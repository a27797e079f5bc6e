//! The likely cause of each error that was logged.

use std::{collections::HashMap, net::IpAddr};

use itertools::Itertools;
use railcheck_model::Severity;

use super::{
    suspect::Suspect,
    wording::{self, Wording},
};
use crate::{
    addresses::{are_unrelated, is_link_local, stays_on_host, subnet},
    log::{
        facts::{DialFailure, Dialler, Error, Fact, Gids, UcxLack},
        hosts::{Host, Hosts, Logged, facts},
    },
};

const MOST_QUOTES: usize = 3;

/// What the rest of the log says, that bears on one error.
struct Context<'a> {
    hosts: &'a Hosts,
    owners: HashMap<IpAddr, Vec<&'a Host>>,
    /// No two hosts' GIDs share a subnet, so differing subnets mean nothing.
    is_routed: bool,
    has_failed_dial: bool,
    has_mlx_provider: bool,
    is_ucx_stranded: bool,
    ucx_names_its_lack: bool,
}

pub(super) fn owners(hosts: &Hosts) -> HashMap<IpAddr, Vec<&Host>> {
    let own = |host| Host::addresses(host).unique().map(move |address| (address, host));
    hosts.named().iter().flat_map(own).into_group_map()
}

pub(super) fn quote(host: &Host, logged: &Logged) -> Option<String> {
    let gap = if host.name.is_empty() { "" } else { "  " };
    Some(format!("{}{gap}{}", host.name, logged.quote.as_ref()?))
}

pub(super) fn suspects(hosts: &Hosts) -> Vec<Suspect> {
    let context = Context::of(hosts);
    let mut groups: Vec<(&Wording, Vec<(&Host, &Logged)>)> = Vec::new();
    for host in &hosts.all {
        for logged in &host.errors {
            let Some(wording) = context.wording(host, logged.error) else { continue };
            match groups.iter_mut().find(|(known, _)| *known == wording) {
                Some((_, members)) => members.push((host, logged)),
                None => groups.push((wording, vec![(host, logged)])),
            }
        }
    }
    let suspect = |(wording, members): (&Wording, Vec<(&Host, &Logged)>)| {
        let goes_on = |logged: &Logged| {
            logged.is_retry
                || matches!(logged.error, Error::UcxLacks(_)) && !context.is_ucx_stranded
        };
        let has_stopped = members.iter().any(|(_, logged)| !goes_on(logged));
        let last_words = members.iter().filter(|(_, logged)| goes_on(logged) != has_stopped);
        let quotes = last_words
            .filter_map(|(host, logged)| Some((&host.name, quote(host, logged)?)))
            .unique_by(|(name, _)| *name)
            .map(|(_, quote)| quote);
        let severity = if has_stopped { Severity::Error } else { Severity::Warning };
        let names = members.iter().map(|(host, _)| host.name.as_str());
        Suspect::new(wording, severity, names, quotes.take(MOST_QUOTES).collect())
    };
    groups.into_iter().map(suspect).collect()
}

impl<'a> Context<'a> {
    fn of(hosts: &'a Hosts) -> Self {
        let subnets = |host: &Host| {
            host.connections().filter_map(|own| Some(subnet(own.gid?.1))).unique().collect_vec()
        };
        let subnets = hosts.named().iter().map(subnets).filter(|own| !own.is_empty()).collect_vec();
        let is_mlx =
            |host: &Host| facts!(host, Fact::Provider(name) => name).any(|own| own == "mlx");
        Self {
            hosts,
            owners: owners(hosts),
            // Two hosts that stalled at their first ports may merely have shown different rails.
            is_routed: subnets.iter().filter(|own| own.len() > 1).count() > 1
                && subnets.iter().flatten().all_unique(),
            has_failed_dial: hosts
                .has_error(|error| matches!(error, Error::Dial(Dialler::Gloo, ..))),
            has_mlx_provider: hosts.all.iter().any(is_mlx)
                || hosts.has_error(|error| error == Error::AddressTable),
            is_ucx_stranded: hosts.has_error(|error| {
                matches!(error, Error::OnlyLocalTransports | Error::NoTransportToPeer)
            }),
            ucx_names_its_lack: hosts.has_error(|error| matches!(error, Error::UcxLacks(_))),
        }
    }

    fn wording(&self, host: &Host, error: Error) -> Option<&'static Wording> {
        Some(match error {
            Error::TransportsDiffer => &wording::TRANSPORTS_DIFFER,
            Error::LinkLayersDiffer => &wording::LINK_LAYERS_DIFFER,
            Error::VersionsDiffer => &wording::VERSIONS_DIFFER,
            Error::PmlsDiffer => &wording::PMLS_DIFFER,
            Error::MessageSizesDiffer => &wording::MESSAGE_SIZES_DIFFER,
            Error::RanksClash => &wording::RANKS_CLASH,
            Error::RanksAbsent => &wording::RANKS_ABSENT,
            Error::NoRdmaPath(gids) => {
                self.by_gids(host, gids, &wording::NO_PATH_IN_SUBNET, &wording::NO_RDMA_PATH)
            }
            Error::Unacknowledged(gids) => {
                let in_subnet = &wording::UNACKNOWLEDGED_IN_SUBNET;
                self.by_gids(host, gids, in_subnet, &wording::UNACKNOWLEDGED)
            }
            Error::BadGid(gids) => {
                match self.by_gids(host, gids, &wording::BAD_GID, &wording::BAD_GID) {
                    across if *across == wording::ACROSS_SUBNETS => &wording::BAD_GID,
                    other => other,
                }
            }
            Error::GidTypeUnreadable => &wording::GID_TYPE_UNREADABLE,
            Error::BadLength => &wording::BAD_LENGTH,
            Error::CannotPinMemory => &wording::MEMLOCK,
            Error::NoPartition => &wording::NO_PARTITION,
            Error::Dial(dialler, address, failure) => self.dial(host, dialler, address, failure),
            // The end that dialled says more.
            Error::NeverConnected if self.has_failed_dial => return None,
            Error::NeverConnected => &wording::NEVER_CONNECTED,
            Error::StreamStalled => &wording::STREAM_STALLED,
            Error::WrongProcess => &wording::WRONG_PROCESS,
            Error::OnlyLocalTransports if self.ucx_names_its_lack => return None,
            Error::OnlyLocalTransports if self.has_mlx_provider => &wording::NO_DC,
            Error::OnlyLocalTransports => &wording::ONLY_SHARED_MEMORY,
            Error::NoTransportToPeer => &wording::NO_TRANSPORT_TO_PEER,
            Error::UnroutedRail => &wording::UNROUTED_RAIL,
            // Beside rc, nothing is lost.
            Error::UcxLacks(UcxLack::Dc) if !self.is_ucx_stranded => return None,
            Error::UcxLacks(UcxLack::Dc) => &wording::DC_MISSING,
            Error::UcxLacks(UcxLack::Rdma) => &wording::UCX_WITHOUT_RDMA,
            Error::UcxLacks(UcxLack::Named) | Error::NoSuchInterface => &wording::NO_SUCH_DEVICE,
            Error::NoSuchTransport => &wording::NO_SUCH_TRANSPORT,
            Error::NoUcxPml => &wording::NO_UCX_PML,
            Error::NoRdmaVan => &wording::NO_RDMA_VAN,
            Error::UnknownVan => &wording::UNKNOWN_VAN,
            Error::RdmaAddressUnresolved => &wording::ROOT_ADDRESS,
            Error::CannotBind => &wording::OWN_ADDRESS,
            Error::AddressTable | Error::PeerLeft(_) | Error::Unexplained => return None,
        })
    }

    fn by_gids(
        &self,
        host: &Host,
        gids: Gids,
        in_subnet: &'static Wording,
        otherwise: &'static Wording,
    ) -> &'static Wording {
        let own = host.connections().filter_map(|own| Some(own.gid?.1));
        if gids.local.into_iter().chain(gids.remote).chain(own).any(|gid| gid.is_unspecified()) {
            return &wording::EMPTY_GID;
        }
        match gids.local.zip(gids.remote) {
            Some((local, remote)) if are_unrelated(local, remote) => &wording::UNLIKE_GIDS,
            Some((local, _)) if is_link_local(local) => otherwise,
            Some((local, remote)) if subnet(local) == subnet(remote) => in_subnet,
            Some(_) if !self.is_routed => &wording::ACROSS_SUBNETS,
            _ => otherwise,
        }
    }

    fn dial(
        &self,
        host: &Host,
        dialler: Dialler,
        address: Option<IpAddr>,
        failure: DialFailure,
    ) -> &'static Wording {
        let chosen =
            || facts!(self.hosts.unnamed(), Fact::LocalProviderAddress(own) => *own).next();
        let address = address.or_else(chosen);
        let owners = address.and_then(|address| self.owners.get(&address));
        let owners = owners.map(Vec::as_slice).unwrap_or_default();
        // An address over which ranks have already met does lead to them.
        let has_worked = host.job_size().is_some()
            && host.bootstrap().is_some_and(|own| Some(own.address) == address);
        let is_local = !has_worked && (address.is_some_and(stays_on_host) || owners.len() > 1);
        let is_elsewhere = |peer: &&Host| {
            host.bootstrap().zip(peer.bootstrap()).is_some_and(|(own, theirs)| {
                own.interface != theirs.interface && subnet(own.address) != subnet(theirs.address)
            })
        };
        match (dialler, failure) {
            (Dialler::Store, _) => &wording::NO_STORE,
            (Dialler::Gloo, _) if address.is_some_and(|own| own.is_loopback()) => {
                &wording::LOOPBACK_NAME
            }
            _ if is_local && self.hosts.named().len() < 2 => &wording::LOCAL_ADDRESS_OR_ONE_HOST,
            _ if is_local => &wording::LOCAL_ADDRESS,
            _ if owners.first().is_some_and(is_elsewhere) => &wording::ODD_INTERFACE,
            (_, DialFailure::Refused) if address.is_none() => &wording::REFUSED_SOMEWHERE,
            (_, DialFailure::Refused) => &wording::REFUSED,
            (_, DialFailure::NoRoute) => &wording::NO_ROUTE,
            (_, DialFailure::NoAnswer) => &wording::NO_ANSWER,
        }
    }
}

//! Whether one library's predictions for all shapes meet, by the survey's networks. The baseline
//! asks before any change, the settings while they make them, and the guard afterwards.

mod gpus;
mod ports;
mod sockets;

pub(crate) use gpus::{GpuRails, meet_gpus};
use itertools::Itertools;
pub(crate) use ports::{has_uneven_mtus, separating_length};
use railcheck_libraries::{Data, Prediction};
use railcheck_model::{LibraryShare, Mismatch, Transport};
pub(crate) use sockets::{SocketSet, ipoib_networks, meet_sockets, tcp_bandwidth};

use crate::{
    rails::{Fabric, RailEnd, line_up},
    scope::Scope,
    survey::Survey,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Meeting {
    /// Empty if it is not known which the library takes.
    pub(crate) sockets: Result<Vec<SocketSet>, Mismatch>,
    pub(crate) data: Result<Carrier, Mismatch>,
    /// A fault that only some jobs meet, so that this one may well work today.
    pub(crate) risk: Option<Mismatch>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Carrier {
    Tcp,
    Rdma(Fabric),
    Unknown,
}

impl Meeting {
    /// `names_interfaces`: the user or the plan does, on every shape.
    pub(crate) fn of(
        survey: &Survey<'_>,
        predictions: &[Prediction<'_>],
        names_interfaces: bool,
    ) -> Self {
        let sockets = predictions.iter().map(|own| &own.sockets).collect_vec();
        let (data, risk) = match meet_data(survey, predictions) {
            Ok((carrier, risk)) => (Ok(carrier), risk),
            Err(mismatch) => (Err(mismatch), None),
        };
        let sockets = meet_sockets(survey, &sockets, predictions[0].socket_use, names_interfaces);
        Self { sockets, data, risk }
    }

    pub(crate) fn fabric(&self) -> Option<&Fabric> {
        match &self.data {
            Ok(Carrier::Rdma(fabric)) => Some(fabric),
            _ => None,
        }
    }

    /// What is wrong with the data's path, or may be.
    pub(crate) fn data_fault(&self) -> Option<Mismatch> {
        self.data.as_ref().err().copied().or(self.risk)
    }

    /// What keeps the library from working at all.
    pub(crate) fn failure(&self) -> Option<Mismatch> {
        self.data.as_ref().err().or(self.sockets.as_ref().err()).copied()
    }

    /// Whether it uses RDMA, then its bandwidth. Absent if it does not work.
    pub(crate) fn worth(&self, survey: &Survey<'_>) -> Option<(bool, u64)> {
        let sets = self.sockets.as_ref().ok()?;
        Some(match self.data.as_ref().ok()? {
            Carrier::Rdma(fabric) => (true, fabric.bandwidth(survey)),
            Carrier::Tcp | Carrier::Unknown => (false, tcp_bandwidth(survey, sets)),
        })
    }

    pub(crate) fn share(&self) -> Option<LibraryShare> {
        let tcp = LibraryShare { transport: Transport::Tcp, rails: 0 };
        let rdma = |own: &Fabric| LibraryShare { transport: own.transport, rails: own.rails.len() };
        self.failure().is_none().then(|| self.fabric().map_or(tcp, rdma))
    }

    /// Whether the policy lets the job use these ports.
    pub(crate) fn has_allowed_ports(&self, survey: &Survey<'_>, scope: &Scope<'_>) -> bool {
        self.fabric().is_none_or(|fabric| fabric.ends().all(|end| scope.allows_end(survey, end)))
    }
}

pub(crate) fn are_allowed(survey: &Survey<'_>, scope: &Scope<'_>, sets: &[SocketSet]) -> bool {
    let mut sockets = sets.iter().flat_map(|set| set.sockets().zip(&survey.shapes));
    sockets.all(|(socket, shape)| scope.allows_socket(shape, socket))
}

fn meet_data(
    survey: &Survey<'_>,
    predictions: &[Prediction<'_>],
) -> Result<(Carrier, Option<Mismatch>), Mismatch> {
    let data = predictions
        .iter()
        .map(|own| own.data.as_ref().map_err(|failure| Mismatch::Setting(failure.0)));
    let data: Vec<_> = data.try_collect()?;
    if !data.iter().map(|own| std::mem::discriminant(*own)).all_equal() {
        return Err(Mismatch::Transports);
    }
    if !predictions.iter().filter_map(|own| own.variant).all_equal() {
        return Err(Mismatch::Variants);
    }
    match data[0] {
        Data::Tcp => Ok((Carrier::Tcp, None)),
        Data::Unknown => Ok((Carrier::Unknown, None)),
        Data::Verbs(_) => {
            let all = predictions.iter().filter_map(Prediction::verbs).collect_vec();
            ports::meet_ports(survey, &all).map(|(fabric, risk)| (Carrier::Rdma(fabric), risk))
        }
        Data::Vendor(link, _) => {
            let own_ends = |(shape, data): (usize, &&Data)| match data {
                Data::Vendor(own, ports) if own == link => {
                    let end = |&port: &usize| {
                        let row = &survey.shapes[shape].ports[port];
                        let gid = row.addresses.iter().min_by_key(|own| (own.origin, own.flavour));
                        let end =
                            RailEnd { shape, port, gid: gid.and_then(|own| own.gid), pkey: None };
                        row.fault.is_none().then_some(end)
                    };
                    ports.iter().map(end).collect::<Option<Vec<_>>>().ok_or(Mismatch::Ports)
                }
                _ => Err(Mismatch::Transports),
            };
            let ends: Vec<_> = data.iter().enumerate().map(own_ends).try_collect()?;
            let connects = !crate::rails::shared_rails(survey, &ends).is_empty();
            let fabric = Fabric::new(*link, line_up(survey, &ends)).filter(|_| connects);
            Ok((Carrier::Rdma(fabric.ok_or(Mismatch::Ports)?), None))
        }
    }
}

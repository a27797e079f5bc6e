//! The settings that could steer NCCL's choice of RoCE GID, or NVSHMEM's copy of it.

use std::net::IpAddr;

use compact_str::ToCompactString;
use ipnet::IpNet;
use itertools::Itertools;
use railcheck_libraries::{Socket, gids::GidVariables};
use railcheck_model::Purpose;

use super::{
    editor::{Editor, Replacement},
    narrowing::Trial,
    sockets::family,
};
use crate::{rails::Fabric, survey::supernet};

impl Editor<'_, '_, '_> {
    /// For each of a shape's rails, a range that holds its subnet on every node of the shape, and
    /// then one that need only hold its addresses. They are lazy, since each reads every node.
    pub(super) fn rail_addresses(
        &self,
        fabric: &Fabric,
        shape: usize,
    ) -> impl Iterator<Item = Vec<IpNet>> + Clone {
        let survey = self.survey;
        let ranges = move |bounds: fn(IpNet) -> [IpAddr; 2]| {
            let nodes = &survey.shapes[shape].nodes;
            let range = |home: Socket| {
                supernet(nodes.iter().flat_map(|&node| bounds(home.address(survey.nodes[node]))))
            };
            let homes = fabric.ends_of(shape).filter_map(|end| end.address(survey)?.home);
            homes.filter_map(range).sorted().dedup().collect()
        };
        [|net: IpNet| [net.network(), net.broadcast()], |net: IpNet| [net.addr(); 2]]
            .into_iter()
            .map(ranges)
    }

    /// The least change first: none, the library's own search, one index, a search within a range.
    pub(super) fn gid_options(
        &self,
        names: &GidVariables,
        fabric: &Fabric,
        shape: usize,
    ) -> impl Iterator<Item = Trial> + Clone {
        let text = |value: &dyn std::fmt::Display| Some(value.to_compact_string());
        let first = fabric.rails[0][shape].address(self.survey).and_then(|own| own.flavour);
        let search = move |range: Option<IpNet>| {
            let (flavour, now) = (first?, self.current(shape));
            let range =
                range.map_or_else(|| self.cleared(shape, names.range, ""), |own| text(&own));
            let mut trial = vec![(names.range, range)];
            if now.number(names.index).is_some_and(|index| index >= 0) {
                trial.push((names.index, text(&-1)));
            }
            if flavour.is_ipv6 != (now.value(names.family) == Some(family(true))) {
                trial.push((names.family, text(&family(flavour.is_ipv6))));
            }
            if flavour.is_v1 != (now.number(names.version) == Some(1)) {
                trial.push((names.version, text(&if flavour.is_v1 { 1 } else { 2 })));
            }
            Some(trial)
        };
        let index = fabric.ends_of(shape).map(|end| end.gid).all_equal_value().ok().flatten();
        let pin = index.map(|index| vec![(names.index, text(&index))]);
        let ranges = self.rail_addresses(fabric, shape).map(move |own| {
            search(Some(supernet(own.iter().flat_map(|net| [net.network(), net.broadcast()]))?))
        });
        // A search ends on a link-local GID only by finding nothing, which says little to a reader.
        let is_link_local = first.is_some_and(|own| own.is_link_local);
        let plain = if is_link_local { [pin, search(None)] } else { [search(None), pin] };
        [Some(Vec::new())].into_iter().chain(plain).chain(ranges).flatten()
    }

    /// `solve` gives the setting that selects the rails' GIDs on a shape, if there is one.
    pub(super) fn set_gids(&mut self, solve: impl Fn(&Self, usize) -> Option<Trial> + Sync) {
        for (shape, trial) in self.survey.each(|shape| solve(self, shape)).into_iter().enumerate() {
            for (name, value) in trial.into_iter().flatten() {
                // `-1` and `auto` only leave the choice to the library.
                let was_open = matches!(self.inherited(shape).value(name), Some("-1" | "auto"));
                let replacement =
                    if was_open { Replacement::Adjusted } else { Replacement::Broken };
                self.change(shape, name, value, Purpose::Gid, replacement);
            }
        }
    }
}

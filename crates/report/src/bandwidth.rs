//! What `--probe bandwidth` measured, as nodes by networks.

use std::collections::HashMap;

use itertools::Itertools;
use railcheck_model::{Rate, hostlist, speed::PortSpeed};

use crate::{
    page::{DOUBTFUL, FAINT, PLAIN, Page, Row, STRONG},
    phrase::count,
};

/// A larger job shows only its slowest nodes.
const MOST_ROWS: usize = 16;

pub(crate) struct Column<'a> {
    pub(crate) network: &'a str,
    /// What most nodes call it.
    pub(crate) device: &'a str,
    /// Of each port's slower direction.
    pub(crate) median: Option<Rate>,
}

pub(crate) struct NodeRow<'a> {
    pub(crate) node: &'a str,
    /// One for each column.
    pub(crate) ports: Vec<Option<&'a PortSpeed>>,
}

pub(crate) struct Grid<'a> {
    pub(crate) columns: Vec<Column<'a>>,
    /// In the order of their names.
    pub(crate) rows: Vec<NodeRow<'a>>,
}

impl Column<'_> {
    pub(crate) fn percent_of_median(&self, port: &PortSpeed) -> Option<u64> {
        Some(u64::from(slower(port)?.mbps) * 100 / u64::from(self.median?.mbps.max(1)))
    }
}

impl<'a> Grid<'a> {
    pub(crate) fn of(ports: &'a [PortSpeed]) -> Self {
        let networks = ports.chunk_by(|one, next| one.network == next.network).collect_vec();
        let mut rows: HashMap<&str, Vec<_>> = HashMap::new();
        for (column, network) in networks.iter().enumerate() {
            for port in *network {
                rows.entry(&port.node).or_insert_with(|| vec![None; networks.len()])[column] =
                    Some(port);
            }
        }
        let column = |ports: &'a [PortSpeed]| {
            let rates = ports.iter().filter_map(slower).sorted().collect_vec();
            let devices = ports.iter().map(|port| port.device.as_str()).sorted().dedup_with_count();
            let device =
                devices.max().filter(|(count, _)| count * 2 > ports.len()).unwrap_or_default().1;
            Column {
                network: &ports[0].network,
                device,
                median: rates.get(rates.len() / 2).copied(),
            }
        };
        let rows = rows.into_iter().map(|(node, ports)| NodeRow { node, ports });
        Self {
            columns: networks.into_iter().map(column).collect(),
            rows: rows.sorted_by(|a, b| hostlist::compare(a.node, b.node)).collect(),
        }
    }

    /// All rows of a small job. Of a large one, the blamed, the unmeasured, and then the slowest.
    pub(crate) fn shown(&self) -> Vec<&NodeRow<'a>> {
        let worst = |row: &&NodeRow<'_>| {
            let ports = row.ports.iter().zip(&self.columns);
            ports
                .filter_map(|(port, column)| {
                    port.map(|port| (!port.slow, column.percent_of_median(port)))
                })
                .min()
        };
        match self.rows.len() {
            ..=MOST_ROWS => self.rows.iter().collect(),
            _ => self.rows.iter().sorted_by_cached_key(worst).take(MOST_ROWS).collect(),
        }
    }

    pub(crate) fn caption(&self) -> String {
        let part = match self.rows.len() {
            ..=MOST_ROWS => String::new(),
            all => format!(", on the slowest {MOST_ROWS} of {}", count(all, "node")),
        };
        format!("Gb/s sent / received{part}")
    }
}

fn slower(port: &PortSpeed) -> Option<Rate> {
    port.send.into_iter().chain(port.receive).min()
}

/// In Gb/s, to three digits.
pub(crate) fn figure(rate: Rate) -> String {
    let decimals = 5 - rate.mbps.clamp(100, 100_000).ilog10() as usize;
    format!("{:.decimals$}", rate.gbps())
}

pub(crate) fn rates(port: &PortSpeed) -> String {
    match [port.send, port.receive] {
        [None, None] => "unmeasured".into(),
        both => both.map(|rate| rate.map_or("?".into(), figure)).join(" / "),
    }
}

pub(crate) fn write(page: &mut Page, ports: &[PortSpeed]) {
    if ports.is_empty() {
        return;
    }
    let grid = Grid::of(ports);
    let line = |first: &str, cell: fn(&Column<'_>) -> String| {
        Row::plain([first.to_owned()].into_iter().chain(grid.columns.iter().map(cell)))
    };
    let mut rows = vec![line("node", |column| column.network.into()).styled(STRONG)];
    if grid.columns.iter().any(|column| !column.device.is_empty()) {
        rows.push(line("", |column| column.device.into()).styled(FAINT));
    }
    for row in grid.shown() {
        let cell = |port: &Option<&PortSpeed>| {
            port.map_or(String::new(), |port| rates(port) + if port.slow { " slow" } else { "" })
        };
        let style = if row.ports.iter().flatten().any(|port| port.slow) { DOUBTFUL } else { PLAIN };
        rows.push(
            Row::plain([row.node.to_owned()].into_iter().chain(row.ports.iter().map(cell)))
                .styled(style),
        );
    }
    rows.push(line("median", |column| column.median.map(figure).unwrap_or_default()).styled(FAINT));
    page.line(STRONG, &format!("bandwidth: {}", grid.caption()));
    page.table(&rows);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_has_three_digits() {
        let figures = [0, 10, 957, 9412, 24_680, 391_400].map(|mbps| figure(Rate { mbps }));
        assert_eq!(figures, ["0.000", "0.010", "0.957", "9.41", "24.7", "391"]);
    }
}

//! The heat map of `--probe bandwidth`. A port is darker the further it falls below its network's median.

use maud::{Markup, html};
use railcheck_model::speed::PortSpeed;

use super::text;
use crate::bandwidth::{Column, Grid, figure, rates};

/// The least percentage of each shade, and its class in the style sheet.
const SHADES: [(u64, &str); 5] =
    [(90, "heat0"), (75, "heat1"), (50, "heat2"), (25, "heat3"), (0, "heat4")];
/// Beyond this, a square stands for several nodes, and shows the worst of them.
const MOST_SQUARES: usize = 2048;

/// Its class, and a shape for a reader without colour.
fn looks(column: &Column<'_>, port: &PortSpeed) -> (&'static str, &'static str) {
    let percent = column.percent_of_median(port);
    let shade = SHADES.iter().find(|(least, _)| percent >= Some(*least));
    let shape = if port.slow {
        "▼"
    } else if port.unmeasured.is_some() {
        "?"
    } else {
        ""
    };
    (shade.map_or("unused", |(_, class)| class), shape)
}

fn title(port: &PortSpeed) -> String {
    let why = port.unmeasured.as_ref().map(|why| format!(" ({why})")).unwrap_or_default();
    text(&format!("{} {}: {}{why}", port.node, port.device, rates(port)))
}

pub(super) fn heat_map(ports: &[PortSpeed]) -> Markup {
    let grid = Grid::of(ports);
    let shown = grid.shown();
    html! {
        section #bandwidth {
            h2 { "Bandwidth" }
            (legend())
            @if shown.len() < grid.rows.len() { (squares(&grid)) }
            p .faint { (grid.caption()) }
            div .scroll { table .heat {
                thead { tr {
                    th { "Node" }
                    @for column in &grid.columns { th .port { (text(column.network)) small { (text(column.device)) } } }
                } }
                tbody { @for row in shown { tr {
                    th scope="row" { (text(row.node)) }
                    @for (port, column) in row.ports.iter().zip(&grid.columns) {
                        @if let Some(port) = port {
                            @let (class, shape) = looks(column, port);
                            td class=(class) title=(title(port)) { (shape) " " (rates(port)) }
                        } @else { td {} }
                    }
                } } }
                tfoot .faint { tr {
                    th scope="row" { "median" }
                    @for column in &grid.columns { td { (column.median.map(figure).unwrap_or_default()) } }
                } }
            } }
        }
    }
}

fn legend() -> Markup {
    html! {
        p .legend {
            span { "Share of the network's median:" }
            @for (least, class) in SHADES {
                span { i class=(class) {} @if least > 0 { "from " (least) "%" } @else { "less" } }
            }
            span { "▼ slow" }
            span { "? unmeasured" }
        }
    }
}

fn squares(grid: &Grid<'_>) -> Markup {
    let each = grid.rows.len().div_ceil(MOST_SQUARES);
    let meaning = match each {
        1 => "One square for each node, in the order of their names".to_owned(),
        _ => {
            format!("One square for the slowest of each {each} nodes, in the order of their names")
        }
    };
    html! {
        p .faint { (meaning) }
        div .panels { @for (place, column) in grid.columns.iter().enumerate() { figure {
            figcaption { b { (text(column.network)) } " " span .faint { (text(column.device)) } }
            div role="img" aria-label=(meaning) { @for rows in grid.rows.chunks(each) {
                @let ports = rows.iter().filter_map(|row| row.ports[place]);
                @if let Some(port) = ports.min_by_key(|port| (!port.slow, column.percent_of_median(port))) {
                    @let (class, shape) = looks(column, port);
                    i class=(class) title=(title(port)) { (shape) }
                }
            } }
        } } }
    }
}

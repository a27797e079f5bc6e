//! Self-contained pages: no script, and nothing fetched.

mod fleet;
mod grid;
mod heat;
mod map;
mod verdict;

pub use fleet::{RecentJob, fleet};
use maud::{DOCTYPE, Markup, PreEscaped, html};
pub use verdict::verdict;

use crate::printable;

/// Even text that escaped its escaping could run nothing and load nothing.
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

fn document(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "railcheck: " (text(title)) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body { (body) }
        }
    };
    page.into_string() + "\n"
}

/// Text from a node. Markup is escaped by the template, and control characters here.
fn text(raw: &str) -> String {
    printable(raw).to_string()
}

fn table<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> Markup {
    html! { table { @for row in rows { tr { @for cell in row { td { (text(&cell)) } } } } } }
}

#[cfg(test)]
mod tests;

//! What people read. Pure functions from the model to text.
//!
//! Text carries ANSI styles, which the caller strips where there is no terminal, and ends in a
//! newline. Whatever came from a node has its control characters escaped.

mod bandwidth;
mod causes;
mod diagnosis;
mod explain;
mod explanations;
mod fleet;
mod health;
pub mod html;
mod inventory;
mod page;
mod phrase;
mod reasons;
mod settings;
mod table;
mod verdict;

pub use causes::outcome;
pub use diagnosis::{diagnosis, likely_causes};
pub use explain::{codes, codes_that_quote, explain};
pub use fleet::{changes, describe_change, fleet, survey_fleet};
pub use health::{health, health_findings, sickness, standing_faults};
pub use inventory::inventory;
pub use page::printable;
pub use reasons::{Departures, own_reasons, report_with_reasons};
pub use table::table;
pub use verdict::{is_all_well, one_line, report, report_with_settings};

#[cfg(test)]
mod tests;

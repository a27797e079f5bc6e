//! Why each port is used or not, and why each variable is changed.

mod ports;
mod variables;
pub(crate) mod wording;

use itertools::Itertools;
use railcheck_model::{Code, Outcome, Text};

use crate::{
    page::{FAINT, PLAIN, Page},
    report, report_with_settings, settings,
};

/// What a node does beyond its plan's variables, or in place of them.
#[derive(Debug, Default)]
pub struct Departures {
    /// The command starts unchanged.
    pub is_report_only: bool,
    /// Variables that the plan would change, and the TaskProlog does not.
    pub spared: Vec<Text>,
    pub launcher_options: Vec<String>,
}

/// The [`report`], and then each port and setting with its reason.
pub fn report_with_reasons(outcome: &Outcome) -> String {
    let mut page = Page::default();
    if outcome.reasons.is_empty() {
        page.line(FAINT, why_none(outcome));
        return report_with_settings(outcome) + &page.finish();
    }
    page.blank();
    write(&mut page, outcome);
    outcome.plan.iter().for_each(|plan| settings::write_launcher(&mut page, plan));
    report(outcome) + &page.finish()
}

/// The reasons in one node's copy of a verdict, for a job's log.
pub fn own_reasons(outcome: &Outcome, departures: &Departures) -> String {
    let mut page = Page::default();
    let Some(node) = outcome.reasons.first().and_then(|own| own.nodes.first()) else {
        page.line(PLAIN, &format!("railcheck: {}", why_none(outcome)));
        return page.finish();
    };
    page.line(PLAIN, &format!("railcheck: the reasons for {node}"));
    write(&mut page, outcome);
    if !departures.launcher_options.is_empty() {
        let options = departures.launcher_options.join(" ");
        page.line(PLAIN, &format!("options for the launcher, which overrule yours: {options}"));
    }
    if !departures.spared.is_empty() {
        let names = departures.spared.iter().join(", ");
        let prose = format!(
            "the TaskProlog keeps your own settings, so it does not change {names}. \
             A library may then use other ports than those above"
        );
        page.paragraph(PLAIN, "", &prose);
    }
    if departures.is_report_only {
        page.line(PLAIN, "--report-only, so none of this is applied");
    }
    page.finish()
}

fn write(page: &mut Page, outcome: &Outcome) {
    if outcome.plan.is_none() {
        page.line(FAINT, "the job was refused, so this is what would have become of each port");
    }
    ports::write(page, outcome);
    if outcome.plan.is_some() {
        variables::write(page, outcome);
    }
}

fn why_none(outcome: &Outcome) -> &'static str {
    let mut codes = outcome.findings.iter().map(|finding| finding.code);
    match codes.any(|code| matches!(code, Code::NodeMissing | Code::JobMismatch)) {
        true => "there are no reasons to show, since the round ended before ports were chosen",
        false => "there are no reasons to show, since railcheck 0.1.0 did not record them",
    }
}

#[cfg(test)]
pub(crate) mod tests;

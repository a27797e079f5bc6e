//! A verdict, in full or in one line.

use anstyle::Style;
use itertools::Itertools;
use railcheck_model::{Finding, Outcome, Plan, Severity, Transport};

use crate::{
    bandwidth,
    page::{BAD, DOUBTFUL, FAINT, GOOD, HELPFUL, PLAIN, Page, Row, STRONG},
    phrase::{self, count},
    settings,
};

/// Later findings get one line each, so that a report fits a screen.
const FINDINGS_IN_FULL: usize = 6;
const MOST_FINDINGS: usize = 20;
const MOST_EVIDENCE: usize = 8;

/// Whether [`one_line`] says all that anyone needs to know: agreed, with no warning or measurement.
pub fn is_all_well(outcome: &Outcome) -> bool {
    outcome.plan.is_some() && loud(outcome).next().is_none() && outcome.bandwidth.is_empty()
}

/// The verdict, what each library gets, the findings and the alternative.
pub fn report(outcome: &Outcome) -> String {
    verdict(outcome).finish()
}

/// The [`report`], and the settings of an agreed plan.
pub fn report_with_settings(outcome: &Outcome) -> String {
    let mut page = verdict(outcome);
    if let Some(plan) = &outcome.plan {
        settings::write(&mut page, plan);
    }
    page.finish()
}

/// The verdict with its first cause, for a job's log, where it has to say who is speaking.
pub fn one_line(outcome: &Outcome) -> String {
    let mut text = String::new();
    if let Some(plan) = &outcome.plan {
        text = [agreement(outcome, plan)].into_iter().chain(phrase::shortfalls(plan)).join("; ");
    }
    if let Some(first) = loud(outcome).next() {
        let separator = if text.is_empty() { "" } else { "; " };
        text += &format!("{separator}{}: {}", tag(first), first.message);
        let others = loud(outcome).skip(1).map(|finding| finding.code).unique().join(", ");
        if !others.is_empty() {
            text += &format!(" (also: {others})");
        }
    }
    let mut page = Page::default();
    let verdict = (verdict_style(outcome), outcome.verdict.as_str());
    page.spans(&[(PLAIN, "railcheck: "), verdict, (PLAIN, ": "), (PLAIN, &text)]);
    page.finish()
}

fn loud(outcome: &Outcome) -> impl Iterator<Item = &Finding> {
    outcome.findings.iter().filter(|finding| finding.severity != Severity::Info)
}

fn agreement(outcome: &Outcome, plan: &Plan) -> String {
    let headline = phrase::headline(outcome);
    match plan.transport {
        Transport::Local => headline,
        _ => format!("{headline}; {}", phrase::evidence(plan)),
    }
}

fn verdict_style(outcome: &Outcome) -> Style {
    if outcome.plan.is_some() { GOOD } else { BAD }
}

fn tag(finding: &Finding) -> String {
    format!("{}[{}]", finding.severity, finding.code)
}

fn verdict(outcome: &Outcome) -> Page {
    let mut page = Page::default();
    let headline = match &outcome.plan {
        Some(plan) => agreement(outcome, plan),
        None => phrase::headline(outcome),
    };
    let verdict = (verdict_style(outcome), outcome.verdict.as_str());
    page.spans(&[verdict, (STRONG, &format!(": {headline}"))]);
    if let Some(plan) = outcome.plan.as_ref().filter(|plan| plan.transport != Transport::Local) {
        write_libraries(&mut page, plan);
    }
    let loud = loud(outcome).collect_vec();
    write_findings(&mut page, &loud);
    if let Some(alternative) = &outcome.alternative {
        let advice = phrase::alternative(alternative, outcome.node_count);
        page.paragraph(HELPFUL, "alternative: ", &advice);
    }
    let notes =
        outcome.findings.iter().filter(|finding| finding.severity == Severity::Info).collect_vec();
    write_findings(&mut page, &notes);
    bandwidth::write(&mut page, &outcome.bandwidth);
    page
}

fn write_libraries(page: &mut Page, plan: &Plan) {
    let rows = plan.libraries.iter().map(|(library, share)| {
        let gets = phrase::share(plan, *library, *share);
        Row::plain([phrase::library(*library), &gets])
    });
    page.table(&rows.collect_vec());
}

pub(crate) fn write_findings(page: &mut Page, findings: &[&Finding]) {
    for (index, finding) in findings.iter().take(MOST_FINDINGS).enumerate() {
        let (tag_style, message_style) = match finding.severity {
            Severity::Error => (BAD, STRONG),
            Severity::Warning => (DOUBTFUL, STRONG),
            Severity::Info => (FAINT, FAINT),
        };
        let message = format!(": {}", finding.message);
        page.spans(&[(tag_style, &tag(finding)), (message_style, &message)]);
        if index < FINDINGS_IN_FULL && finding.severity != Severity::Info {
            write_details(page, finding);
        }
    }
    if let Some(rest) = findings.get(MOST_FINDINGS..).filter(|rest| !rest.is_empty()) {
        let codes = rest.iter().map(|finding| finding.code).unique().join(", ");
        let more = count(rest.len(), "more finding");
        page.line(FAINT, &format!("and {more} ({codes}); --format json lists them all"));
    }
}

fn write_details(page: &mut Page, finding: &Finding) {
    for line in finding.evidence.iter().take(MOST_EVIDENCE) {
        page.line(PLAIN, &format!("  {line}"));
    }
    if finding.evidence.len() > MOST_EVIDENCE {
        let more = count(finding.evidence.len() - MOST_EVIDENCE, "more line");
        page.line(FAINT, &format!("  and {more}"));
    }
    if let Some(remedy) = &finding.remedy {
        page.paragraph(HELPFUL, "  help: ", remedy);
    }
}

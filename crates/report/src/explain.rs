//! `railcheck explain`.

use itertools::Itertools;
use railcheck_model::Code;

use crate::{
    explanations,
    page::{HELPFUL, PLAIN, Page, Row, STRONG},
};

/// Fewer letters than this could come from any message.
const SHORTEST_FRAGMENT: usize = 10;

/// A finding's cause, what users would see without railcheck, and the fix.
pub fn explain(code: Code) -> String {
    let explanation = explanations::of(code);
    let mut page = Page::default();
    page.line(STRONG, &format!("{code}: {}", explanation.summary));
    page.blank();
    page.paragraph(HELPFUL, "cause:   ", explanation.cause);
    page.blank();
    page.paragraph(HELPFUL, "symptom: ", explanation.symptom);
    for (library, words) in explanation.errors {
        page.line(PLAIN, &format!("           {library}: {words}"));
    }
    page.blank();
    page.paragraph(HELPFUL, "fix:     ", explanation.fix);
    page.finish()
}

/// Every finding code, with a line on what it says.
pub fn codes() -> String {
    let row = |code: &Code| Row::plain([code.as_str(), explanations::of(*code).summary]);
    let mut page = Page::default();
    page.line(STRONG, "finding codes:");
    page.table(&Code::ALL.iter().map(row).collect_vec());
    page.finish()
}

/// The findings whose explanations quote this message, or a message that holds these words.
pub fn codes_that_quote(message: &str) -> Vec<Code> {
    let message = message.split_whitespace().join(" ").to_lowercase();
    let is_quoted = |quote: &str| {
        let quote = quote.to_lowercase();
        let mut parts = quote.split("...").map(|part| part.trim_end_matches([' ', '.']));
        let rest = parts.try_fold(message.as_str(), |rest, part| Some(rest.split_once(part)?.1));
        rest.is_some() || message.len() >= SHORTEST_FRAGMENT && quote.contains(&message)
    };
    let quotes = |code: &Code| explanations::of(*code).errors.iter().any(|own| is_quoted(own.1));
    Code::ALL.iter().copied().filter(quotes).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::plain;

    const INTRODUCTION: &str = "\
# Findings

<!-- Generated from crates/report/src/explanations.rs by `UPDATE_EXPECT=1 cargo test -p railcheck-report`. -->

A finding names the odd nodes, shows what was seen there and says what to do. An **error** is a
fault that no plan works around, and refuses the job. A **warning** is one that the plan works around
at a cost. **Info** needs no action. `--deny CODE` and `--deny warnings` refuse a job that would
otherwise start. `railcheck explain CODE` prints a code's section of this page.

Each symptom is what the job does without railcheck. The quoted messages are the libraries' own, with
`...` for a value. Their wording was checked against the binaries of NCCL 2.27.7, PyTorch 2.13, UCX 1.13,
Open MPI 4.1 and rdma-core 44, and against ps-lite's source. Which fault brings out which message
follows from how each library works, and has not been reproduced on RDMA hardware.

| code | says |
|---|---|
";

    fn section(code: &Code) -> String {
        let explanations::Explanation { cause, symptom, errors, fix, .. } = explanations::of(*code);
        let quotes: String =
            errors.iter().map(|(library, words)| format!("- {library}: `{words}`\n")).collect();
        let gap = if errors.is_empty() { "" } else { "\n" };
        format!(
            "\n## {code}\n\n**Cause.** {cause}\n\n**Symptom.** {symptom}\n{gap}{quotes}\n**Fix.** {fix}\n"
        )
    }

    #[test]
    fn the_findings_page_is_not_stale() {
        let row = |code: &Code| {
            format!("| [`{code}`](#{code}) | {} |\n", explanations::of(*code).summary)
        };
        let parts = Code::ALL.iter().map(row).chain(Code::ALL.iter().map(section));
        let page = format!("{INTRODUCTION}{}", parts.format(""));
        expect_test::expect_file!["../../../docs/findings.md"].assert_eq(&page);
    }

    #[test]
    fn an_explanation_quotes_the_library() {
        insta::assert_snapshot!(plain(explain(Code::MemlockLow)));
    }

    #[test]
    fn the_list_has_a_line_for_each_code() {
        let list = plain(codes());
        let listed = list.lines().skip(1).filter_map(|line| line.split_whitespace().next());
        itertools::assert_equal(listed, Code::ALL.iter().map(|code| code.as_str()));
    }
}

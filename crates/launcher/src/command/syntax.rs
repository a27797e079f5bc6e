//! Cuts a shell script into simple commands. Their words keep their quotes.

/// A word as it is written, and the byte at which it starts.
pub(super) type RawWord<'a> = (usize, &'a str);

pub(super) struct SimpleCommand<'a> {
    /// Without redirections.
    pub words: Vec<RawWord<'a>>,
    /// The operator that follows it, such as `&&`, or `()` after a function's name.
    pub end: &'static str,
}

/// The longest first.
const SEPARATORS: [&str; 9] = ["&&", "||", "()", ";", "&", "|", "(", ")", "\n"];
const REDIRECTIONS: [&str; 12] =
    ["&>>", "<<<", "<<-", "&>", ">>", ">&", ">|", "<<", "<&", "<>", ">", "<"];

pub(super) fn commands(script: &str) -> Vec<SimpleCommand<'_>> {
    let (mut commands, mut words) = (Vec::new(), Vec::<RawWord>::new());
    let (mut at, mut redirection, mut document_ends) = (0, None, Vec::new());
    while let Some(rest) = script.get(at..).filter(|rest| !rest.is_empty()) {
        let leading = |all: &[&'static str]| all.iter().copied().find(|one| rest.starts_with(one));
        if let Some(blank) = leading(&[" ", "\t", "\r", "\\\n", "\\\r\n"]) {
            at += blank.len();
        } else if rest.starts_with('#') {
            at += rest.find('\n').unwrap_or(rest.len());
        } else if leading(&["<(", ">(", "(("]).is_some() {
            at += 1 + nested_length(&rest[1..], usize::from(rest.starts_with('(')));
            redirection = None;
        } else if let Some(operator) = leading(&REDIRECTIONS) {
            let is_descriptor = |(start, word): &mut RawWord| {
                *start + word.len() == at && word.bytes().all(|byte| byte.is_ascii_digit())
            };
            words.pop_if(is_descriptor);
            (at, redirection) = (at + operator.len(), Some(operator));
        } else if let Some(end) = leading(&SEPARATORS) {
            at += end.len();
            if !words.is_empty() {
                commands.push(SimpleCommand { words: std::mem::take(&mut words), end });
            }
            if end == "\n" {
                document_ends.drain(..).for_each(|end: String| at += lines_to(&script[at..], &end));
            }
        } else {
            let word = &rest[..word_length(rest)];
            match redirection.take() {
                Some("<<" | "<<-") => document_ends.push(word.replace(['\'', '"', '\\'], "")),
                Some(_) => {}
                None => words.push((at, word)),
            }
            at += word.len();
        }
    }
    commands.extend((!words.is_empty()).then_some(SimpleCommand { words, end: "\n" }));
    commands
}

/// The length of a here-document.
fn lines_to(text: &str, end: &str) -> usize {
    let mut length = 0;
    for line in text.split_inclusive('\n') {
        length += line.len();
        if line.trim() == end {
            break;
        }
    }
    length
}

fn word_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 0);
    while let Some(byte) = bytes.get(at) {
        at += match byte {
            b'(' if text[..at].ends_with('=') => nested_length(&text[at..], 0),
            b' ' | b'\t' | b'\r' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>' => break,
            b'\'' | b'"' | b'`' | b'\\' => nested_length(&text[at..], 0),
            b'$' if matches!(bytes.get(at + 1), Some(b'(' | b'{')) => nested_length(&text[at..], 0),
            _ => 1,
        };
    }
    at
}

/// The length of the quotation, escape, expansion or parentheses with which `text` starts, after
/// `open` parentheses that came before it.
pub(super) fn nested_length(text: &str, open: usize) -> usize {
    let mut closers = vec![')'; open];
    let mut characters = text.char_indices().peekable();
    while let Some((_, character)) = characters.next() {
        match (closers.last(), character) {
            (Some(&closer), _) if closer == character => _ = closers.pop(),
            (Some('\''), _) => {}
            (_, '\\') => _ = characters.next(),
            (_, '$') => {
                let opener = characters.next_if(|(_, next)| "({".contains(*next));
                closers.extend(opener.map(|(_, opener)| if opener == '(' { ')' } else { '}' }));
            }
            (_, '`') => closers.push('`'),
            (Some('"'), _) => {}
            (_, '\'' | '"') => closers.push(character),
            (_, '(') => closers.push(')'),
            _ => {}
        }
        if closers.is_empty() {
            break;
        }
    }
    characters.peek().map_or(text.len(), |(at, _)| *at)
}

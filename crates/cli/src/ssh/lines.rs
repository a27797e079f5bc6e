//! Prints the hosts' output, each line after its host's name.

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use railcheck_model::Text;
use tokio::sync::{mpsc, watch};

use super::frames::Stream;

pub(super) enum Output {
    /// Whole lines, unless one was very long or its end was slow to come.
    Host(Text, Stream, Vec<u8>),
    /// The launcher's own, for stderr.
    Note(String),
}

/// One file, pipe or terminal.
#[derive(Default)]
struct Page {
    is_terminal: bool,
    /// Whose line has not ended.
    open_line: Option<(Text, Stream)>,
    is_after_return: bool,
}

impl Page {
    fn end_line(&mut self) -> Vec<u8> {
        self.is_after_return = false;
        self.open_line.take().map(|_| vec![b'\n']).unwrap_or_default()
    }

    fn lay_out(&mut self, host: &Text, stream: Stream, bytes: &[u8]) -> Vec<u8> {
        let speaker = Some((host.clone(), stream));
        let mut text = if self.open_line == speaker { Vec::new() } else { self.end_line() };
        // On a terminal, a progress bar redraws its line, name and all.
        let is_terminal = self.is_terminal;
        for piece in bytes.split_inclusive(|&byte| byte == b'\n' || is_terminal && byte == b'\r') {
            if self.open_line.is_none() || self.is_after_return && piece != b"\n" {
                text.extend_from_slice(host.as_bytes());
                text.extend_from_slice(b": ");
            }
            text.extend_from_slice(piece);
            self.open_line = speaker.clone().filter(|_| !piece.ends_with(b"\n"));
            self.is_after_return = is_terminal && piece.ends_with(b"\r");
        }
        text
    }
}

/// Prints on a thread of its own, so that a slow reader holds up nothing but the output. The result
/// turns true if a reader has gone, and closes when all is printed.
pub(super) fn print(mut outputs: mpsc::Receiver<Output>) -> io::Result<watch::Receiver<bool>> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let identity = |file: &File| file.metadata().map(|about| (about.dev(), about.ino()));
    let stderr_page = usize::from(identity(&stdout)? != identity(&stderr)?);
    let page = |file: &File| Page { is_terminal: file.is_terminal(), ..Page::default() };
    let mut pages = [page(&stdout), page(&stderr)];
    let (reader_has_gone, printing) = watch::channel(false);
    let (mut has_lost_output, mut is_stdout_closed) = (false, false);
    std::thread::Builder::new().spawn(move || {
        while let Some(output) = outputs.blocking_recv() {
            let (mut file, text) = match output {
                // The job is stopping, and must not wait for its backlog to be laid out.
                Output::Host(_, Stream::Stdout, _) if is_stdout_closed => continue,
                Output::Host(host, Stream::Stdout, bytes) => {
                    (&stdout, pages[0].lay_out(&host, Stream::Stdout, &bytes))
                }
                Output::Host(host, stream, bytes) => {
                    (&stderr, pages[stderr_page].lay_out(&host, stream, &bytes))
                }
                Output::Note(note) => {
                    let _ = (&stderr).write_all(&pages[stderr_page].end_line());
                    crate::output::note(&note);
                    continue;
                }
            };
            match file.write_all(&text) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    is_stdout_closed |= std::ptr::eq(file, &stdout);
                    reader_has_gone.send_replace(true);
                }
                // A full disk is no reason to stop a job.
                Err(error) if !std::mem::replace(&mut has_lost_output, true) => {
                    crate::output::note(&format!("some of the job's output is lost: {error}"));
                }
                _ => {}
            }
        }
        for (mut file, page) in [&stdout, &stderr].into_iter().zip(&mut pages) {
            let _ = file.write_all(&page.end_line());
        }
    })?;
    Ok(printing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn laid_out(is_terminal: bool, pieces: &[(&str, &str)]) -> String {
        let mut page = Page { is_terminal, ..Page::default() };
        let text = pieces.iter().flat_map(|(host, piece)| {
            page.lay_out(&Text::new(host), Stream::Stdout, piece.as_bytes())
        });
        String::from_utf8(text.collect()).unwrap()
    }

    #[test]
    fn a_line_is_continued_only_by_its_own_host() {
        let pieces = [("a", "1\n\n2"), ("a", "3"), ("b", "4\r5\r\n"), ("a", "6\n")];
        assert_eq!(laid_out(false, &pieces), "a: 1\na: \na: 23\nb: 4\r5\r\na: 6\n");
    }

    #[test]
    fn a_progress_bar_keeps_its_hosts_name_on_a_terminal() {
        let pieces = [("a", "1%\r"), ("a", "2%\r3%\r\n"), ("b", "x\n")];
        assert_eq!(laid_out(true, &pieces), "a: 1%\ra: 2%\ra: 3%\r\nb: x\n");
    }
}

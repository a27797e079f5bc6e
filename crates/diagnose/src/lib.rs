//! Finds network faults in a job's logs and in the pasted output of network tools.
//!
//! `log` and `pasted` keep what each line shows, in bounded memory. `causes` judges it.

mod addresses;
mod causes;
mod lines;
mod log;
mod pasted;
mod scan;

use std::io::{self, Read};

use railcheck_model::Diagnosis;

/// What has been read so far, of one run of one job.
#[derive(Default)]
pub struct Reader {
    log: log::Log,
    pasted: pasted::Pasted,
    /// The files in which nothing was recognised.
    silent_files: Vec<String>,
    cut_lines: u64,
}

impl Reader {
    /// `path` is for quoting, and names the host of tool output that does not name its own.
    pub fn read(&mut self, path: &str, input: impl Read) -> io::Result<()> {
        self.log.start_file(path);
        self.pasted.start_file(path);
        let mut is_silent = true;
        self.cut_lines += lines::read(input, |number, line| {
            if self.log.read_line(number, line) || self.pasted.read_line(line) {
                is_silent = false;
            }
        })?;
        self.log.end_file();
        self.pasted.end_file();
        self.silent_files.extend(is_silent.then(|| path.to_owned()));
        Ok(())
    }

    pub fn diagnose(self) -> Diagnosis {
        causes::diagnose(&self.log.finish(), &self.pasted, &self.silent_files, self.cut_lines)
    }
}

/// The likely causes of an error message, which need not have its library's prefix.
pub fn explain(message: &str) -> Diagnosis {
    let mut log = log::Log::default();
    // A message that was copied from a terminal may have been wrapped.
    log.read_line(0, &message.split_whitespace().collect::<Vec<_>>().join(" "));
    causes::explain(&log.finish())
}

//! Runs a command's async part.

use tokio::runtime::Builder;

use crate::exit::Failure;

/// On this thread alone: a pool on a host with hundreds of cores would cost more than the work.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    run(Builder::new_current_thread(), work)
}

pub(crate) fn on_all_cores<T>(
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    run(Builder::new_multi_thread(), work)
}

fn run<T>(
    mut builder: Builder,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not outlast the deadline.
    runtime.shutdown_background();
    result
}

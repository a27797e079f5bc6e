//! Hydra, the `mpiexec` of MPICH and Intel MPI. Its variables name neither job nor host, but
//! MPICH's proxy, which starts the ranks, has `mpiexec`'s address on its command line.

use super::{Launch, is_program, job_id, meeting_of_ranks, split_port};
use crate::{Error, Surroundings};

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    // Slurm and Flux set PMI_RANK too, but never this.
    let Some(local_rank) = around.number("MPI_LOCALRANKID")? else { return Ok(None) };
    let mpiexec = control_endpoint(around);
    let id = mpiexec.or(around.text("I_MPI_HYDRA_UUID"));
    Ok(Some(Launch {
        job: id.and_then(|id| job_id(format_args!("hydra-{id}"))),
        local_rank: Some(local_rank),
        local_size: around.count("MPI_LOCALNRANKS")?,
        world_size: around.count("PMI_SIZE")?,
        rendezvous: meeting_of_ranks(around, mpiexec.map(|endpoint| split_port(endpoint).0)),
        ..Launch::by("Hydra")
    }))
}

fn control_endpoint(around: &Surroundings) -> Option<&str> {
    let proxy = around.ancestors.iter().find(|command| is_program(command, "hydra_pmi_proxy"))?;
    proxy.iter().skip_while(|word| *word != "--control-port").nth(1).map(String::as_str)
}

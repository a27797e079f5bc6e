//! Open MPI's `mpirun`. It tells a rank no host list, but does tell where it runs itself, so the
//! ranks meet there.

use railcheck_model::Text;

use super::{Launch, job_id, meeting_of_ranks, split_port};
use crate::{Error, Rendezvous, Surroundings};

const JOB_KEY: &str = "OMPI_MCA_orte_precondition_transports";

pub(super) fn detect(around: &Surroundings) -> Result<Option<Launch>, Error> {
    let Some(world_size) = around.count("OMPI_COMM_WORLD_SIZE")? else { return Ok(None) };
    let node_count = around.count("OMPI_MCA_orte_num_nodes")?;
    let id = around.text("OMPI_MCA_ess_base_jobid").or(around.text("PMIX_NAMESPACE"));
    let mpirun = around.text("OMPI_MCA_orte_hnp_uri").and_then(Daemon::parse);
    // Release 4's id has only 16 bits of mpirun's host and pid; its port adds more.
    let port = mpirun.as_ref().map(|mpirun| format!("-{}", mpirun.port)).unwrap_or_default();
    Ok(Some(Launch {
        job: id.and_then(|id| job_id(format_args!("mpirun-{id}{port}"))),
        // Release 4 draws it at random for each job, and gives it to every rank.
        secret: mpirun.as_ref().and(around.text(JOB_KEY)).map(Text::from),
        must_meet: mpirun.is_some(),
        node_count,
        local_rank: around.number("OMPI_COMM_WORLD_LOCAL_RANK")?,
        local_size: around.count("OMPI_COMM_WORLD_LOCAL_SIZE")?,
        world_size: Some(world_size),
        rendezvous: match mpirun {
            Some(mpirun) => beside_mpirun(around, mpirun, node_count),
            None => meeting_of_ranks(around, id.and_then(host_in_namespace)),
        },
        ..Launch::by("Open MPI")
    }))
}

/// Release 4's contact string: `JOB.INDEX;tcp://10.0.0.1,172.17.0.1:PORT`. mpirun is index 0.
struct Daemon<'a> {
    index: u32,
    addresses: Vec<Text>,
    port: &'a str,
}

impl<'a> Daemon<'a> {
    fn parse(uri: &'a str) -> Option<Self> {
        let mut parts = uri.split(';');
        let index = parts.next()?.rsplit_once('.')?.1.parse().ok()?;
        let (addresses, port) = parts.next()?.split_once("://")?.1.rsplit_once(':')?;
        let addresses = addresses.split(',').map(|address| split_port(address).0.into()).collect();
        Some(Self { index, addresses, port })
    }
}

/// None where mpirun's host runs no rank, as on a login node: then every node has a daemon of its
/// own, and the last one's index reaches the node count.
fn beside_mpirun(
    around: &Surroundings,
    mpirun: Daemon<'_>,
    node_count: Option<u32>,
) -> Option<Rendezvous> {
    let own = Daemon::parse(around.text("OMPI_MCA_orte_local_daemon_uri")?)?.index;
    let daemons_started = around.count("SLURM_STEP_NUM_NODES").ok().flatten().unwrap_or(own);
    let is_elsewhere = own > 0 && Some(daemons_started) == node_count;
    (!is_elsewhere).then_some(Rendezvous::beside_mpirun(mpirun.addresses, Some(own == 0)))
}

/// Release 5 names a job `prterun-HOST-PID@1`.
fn host_in_namespace(namespace: &str) -> Option<&str> {
    Some(namespace.split_once('-')?.1.rsplit_once('-')?.0)
}

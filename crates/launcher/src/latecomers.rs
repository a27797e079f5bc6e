//! Jobs whose nodes may start, or start again, while the others are running.

use crate::{
    Alone, Flags, Surroundings,
    launchers::{Extent, Launch, kubernetes},
};

/// Has an elastic job meet, if it has a place to and a command to stay beside. Gives its most nodes.
pub(crate) fn let_elastic_job_meet(
    launch: &mut Launch,
    around: &Surroundings,
    flags: &Flags,
) -> Option<u32> {
    let has_place = launch.rendezvous.is_some() || flags.has_coordinator && launch.job.is_some();
    let can_meet = launch.alone == Some(Alone::Elastic) && has_place && !around.command.is_empty();
    launch.node_range.take_if(|_| !can_meet);
    let (least, most) = launch.node_range?;
    (launch.alone, launch.node_count, launch.node_rank) = (None, Some(least), None);
    // Its later nodes come from other allocations and steps.
    launch.enclosures.retain(|enclosure| enclosure.kind == kubernetes::NAMESPACE);
    Some(most)
}

pub(crate) fn may_have_latecomers(launch: &Launch, around: &Surroundings) -> bool {
    // A launcher that starts each rank, or a step, starts them all again.
    let is_in_step = launch.enclosures.iter().any(|outer| matches!(outer.extent, Extent::Step(_)));
    let start_together = launch.local_size.is_some() || is_in_step;
    (launch.takes_latecomers || around.is_pod()) && !start_together && !around.command.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The least and most nodes, whether any may come late, and the id at a site.
    fn job(variables: &str, command: &str) -> (Option<u32>, Option<u32>, bool, String) {
        let pair =
            |word: &str| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let around = Surroundings {
            variables: variables.split_whitespace().filter_map(pair).collect(),
            command: command.split_whitespace().map(Into::into).collect(),
            ..Surroundings::default()
        };
        let identity = crate::identify(&around, &Flags::default()).unwrap();
        (
            identity.node_count,
            identity.most_nodes,
            identity.may_have_latecomers,
            identity.site_job.into(),
        )
    }

    #[test]
    fn only_jobs_whose_nodes_start_apart_have_latecomers() {
        let c10d =
            |size| format!("torchrun --nnodes={size} --rdzv-backend=c10d --rdzv-endpoint=n1 t.py");
        let step = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=2 SLURM_NODEID=1 SLURM_STEP_NODELIST=n[1-2]";
        let id = "torchrun-none-29400@n1".to_owned();
        assert_eq!(job("", &c10d("1:4")), (Some(1), Some(4), true, id.clone()));
        assert_eq!(job(step, &c10d("2:4")), (Some(2), Some(4), true, id.clone()));
        assert_eq!(job("", &c10d("2")), (Some(2), None, true, id));
        assert!(!job(step, &c10d("2")).2);

        let fixed = "PET_NNODES=2 PET_MASTER_ADDR=n1";
        let pod = format!("{fixed} KUBERNETES_SERVICE_HOST=k");
        assert_eq!([job(fixed, "t").2, job(&pod, "t").2, job(&pod, "").2], [false, true, false]);
    }
}

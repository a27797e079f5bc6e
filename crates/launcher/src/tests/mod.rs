//! Each launcher, from the variables that it documents.

use itertools::Itertools;
use railcheck_model::{Control, Evidence, Head, NodePlan, Plan, Transport};

use super::*;

mod inferred;
mod kubernetes;
mod launched;

const STEP: &str = "SLURM_JOB_ID=71 SLURM_STEP_ID=2 SLURM_JOB_NUM_NODES=9 SLURM_STEP_NUM_NODES=4 \
    SLURM_NODEID=3 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2(x3),1 SLURM_STEP_NUM_TASKS=7 \
    SLURM_STEP_NODELIST=gpu[08-11] SLURM_JOB_NODELIST=gpu[03-11] SLURMD_NODENAME=gpu11";
const RANKS: &str =
    "OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1";
const OPEN_MPI_4: &str = "OMPI_MCA_ess_base_jobid=129 OMPI_MCA_orte_num_nodes=4 \
    OMPI_MCA_orte_hnp_uri=128.0;tcp://172.17.0.1,10.0.0.1:4100";
const HYDRA: &str = "PMI_SIZE=6 MPI_LOCALNRANKS=2 MPI_LOCALRANKID=1";

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// A later variable replaces an earlier one.
fn around(variables: &str) -> Surroundings {
    let pair = |word: &str| word.split_once('=').map(|(a, b)| (a.to_owned(), b.to_owned()));
    let variables = variables.split_whitespace().filter_map(pair).collect();
    Surroundings { variables, hostname: "host".into(), ..Surroundings::default() }
}

fn wrapping(command: &str, variables: &str) -> Surroundings {
    Surroundings { command: words(command), ..around(variables) }
}

/// `JOB NODE RANK/NODES LOCAL_RANK/LOCAL_SIZE/WORLD_SIZE MEETING`, or the error.
fn told(around: &Surroundings, flags: &Flags) -> String {
    let identity = match identify(around, flags) {
        Ok(identity) => identity,
        Err(error) => return error.to_string(),
    };
    let [rank, nodes, local, world] =
        [identity.node_rank, identity.node_count, identity.local_size, identity.world_size]
            .map(|number| number.map_or("?".into(), |number| number.to_string()));
    let meeting = match identity.meeting {
        Meeting::Alone(Alone::Unidentified) => {
            return format!("unchecked: {}", identity.unchecked.unwrap());
        }
        Meeting::Alone(why) => format!("{why:?}"),
        Meeting::Coordinator { .. } => "coordinator".into(),
        Meeting::Rendezvous(Rendezvous { hosts, here, .. }) => {
            let verb = here.map_or("meets at", |here| if here { "hosts" } else { "dials" });
            format!("{verb} {}", hosts.iter().join(","))
        }
    };
    format!(
        "{} {} {rank}/{nodes} {}/{local}/{world} {meeting}",
        identity.job, identity.node, identity.local_rank
    )
}

#[track_caller]
fn check(around: Surroundings, expected: &str) {
    assert_eq!(told(&around, &Flags::default()), expected);
}

fn meeting_at(host: &str, node_count: Option<u32>) -> Flags {
    Flags { rendezvous: Some(host.into()), node_count, ..Flags::default() }
}

#[test]
fn a_slurm_step_is_smaller_than_its_job() {
    check(around(STEP), "slurm-71.2 gpu11 3/4 0/1/7 dials gpu08");
    let requeued = format!("{STEP} SLURM_RESTART_COUNT=1 SLURM_NODEID=0 SLURM_LOCALID=1");
    check(around(&requeued), "slurm-71.2-restart1 gpu11 0/4 1/2/7 hosts gpu08");
    assert_eq!(allocation(&around(STEP)).unwrap().unwrap().len(), 9);
}

#[test]
fn a_script_or_a_shell_waits_for_nobody() {
    let script = "SLURM_JOB_ID=71 SLURM_NODEID=0 SLURM_JOB_NUM_NODES=9";
    check(around(script), "slurm-71 host 0/1 0/?/? BatchScript");
    for shell in ["SLURM_STEP_ID=4294967290", "SLURM_PTY_PORT=4000"] {
        check(around(&format!("{STEP} {shell}")), "slurm-71 gpu11 0/1 0/?/? BatchScript");
    }
    check(
        around("PBS_JOBID=5.s PBS_NODENUM=0 PBS_TASKNUM=1"),
        "pbs-5.s host 0/1 0/?/? BatchScript",
    );
    check(around("LSB_JOBID=5"), "lsf-5 host 0/1 0/?/? BatchScript");
    check(around("FLUX_ENCLOSING_ID=ƒ2"), "unnamed host 0/1 0/?/? BatchScript");
}

#[test]
fn a_job_that_a_rank_submitted_ignores_that_ranks_variables() {
    let worker = "TORCHELASTIC_RUN_ID=old GROUP_WORLD_SIZE=2 GROUP_RANK=0 MASTER_ADDR=gone";
    let under = |ancestors: &[&str], stepd: &str, variables: &str| {
        let ancestors =
            ancestors.iter().map(|command| words(command)).chain([vec![stepd.into()]]).collect();
        Surroundings { ancestors, ..around(&format!("{STEP} {variables}")) }
    };
    for stale in ["", worker, RANKS, HYDRA] {
        let script = under(&["/bin/bash job.sh"], "slurmstepd: [71.batch]", stale);
        check(script, "slurm-71 gpu11 0/1 0/?/? BatchScript");
        check(under(&[], "slurmstepd: [71.2]", stale), "slurm-71.2 gpu11 3/4 0/1/7 dials gpu08");
    }
    let real = under(&["sh job.sh", "python torchrun"], "slurmstepd: [71.2]", worker);
    check(real, "torchrun-old- host 0/2 0/?/? hosts gone");
}

#[test]
fn other_schedulers_jobs_ignore_them_too() {
    let task = "FLUX_JOB_ID=ƒ3 FLUX_JOB_NNODES=1 FLUX_JOB_SIZE=1 FLUX_TASK_LOCAL_ID=0";
    for (ancestors, variables, expected) in [
        ("/lib/flux-shell 7", task, "flux-ƒ3 host 0/1 0/1/1 OneNode"),
        ("sh job,broker job", "FLUX_ENCLOSING_ID=ƒ2", "unnamed host 0/1 0/?/? BatchScript"),
        ("/bin/sh 5.SC,-bash,/sbin/pbs_mom", "PBS_JOBID=5", "pbs-5 host 0/1 0/?/? BatchScript"),
        ("/bin/sh job,/etc/res -d", "LSB_JOBID=5", "lsf-5 host 0/1 0/?/? BatchScript"),
    ] {
        for stale in [RANKS, HYDRA] {
            let ancestors = ancestors.split(',').map(words).collect();
            check(Surroundings { ancestors, ..around(&format!("{stale} {variables}")) }, expected);
        }
    }
}

#[test]
fn open_mpi_ranks_meet_where_mpirun_runs() {
    let on_daemon = |index: u32, more: &str| {
        let own = format!("OMPI_MCA_orte_local_daemon_uri=128.{index};tcp://10.0.0.9:1");
        around(&format!("{RANKS} {OPEN_MPI_4} {own} {more}"))
    };
    check(on_daemon(0, ""), "mpirun-129-4100 host ?/4 1/2/8 hosts 172.17.0.1,10.0.0.1");
    let daemons = format!("{STEP} SLURM_STEP_NUM_NODES=3 SLURM_NODEID=2");
    check(on_daemon(3, &daemons), "mpirun-129-4100 host ?/4 1/2/8 dials 172.17.0.1,10.0.0.1");
    let five = format!("{RANKS} PMIX_NAMESPACE=prterun-gpu-a1-4242@1");
    check(around(&five), "mpirun-prterun-gpu-a1-4242@1 host ?/? 1/2/8 meets at gpu-a1");

    // From a login node.
    let allocated = format!("{five} {STEP}");
    check(around(&allocated), "mpirun-prterun-gpu-a1-4242@1 host ?/? 1/2/8 meets at gpu03");
    check(on_daemon(2, STEP), "mpirun-129-4100 gpu11 3/4 1/2/8 dials gpu08");
    check(
        on_daemon(4, ""),
        "Open MPI does not tell where the nodes can meet: \
         pass --rendezvous HOST (the job's first node)",
    );
}

#[test]
fn hydra_is_known_by_its_proxy() {
    let ancestors = vec![words("sh job.sh"), words("/bin/hydra_pmi_proxy --control-port n1:4000")];
    check(Surroundings { ancestors, ..around(HYDRA) }, "hydra-n1:4000 host ?/? 1/2/6 meets at n1");
    let intel = format!("{STEP} {HYDRA} I_MPI_HYDRA_UUID=af09");
    check(around(&intel), "hydra-af09 host ?/? 1/2/6 meets at gpu03");
    check(around(&format!("{HYDRA} PMI_SIZE=2")), "unnamed host 0/1 1/2/2 OneNode");
    check(
        around(&format!("{STEP} PMI_SIZE=7 PMI_RANK=6")),
        "slurm-71.2 gpu11 3/4 0/1/7 dials gpu08",
    );
}

#[test]
fn a_torchrun_worker_ignores_its_own_count_of_restarts() {
    let worker = "TORCHELASTIC_RUN_ID=none GROUP_WORLD_SIZE=4 GROUP_RANK=1 LOCAL_RANK=5 \
        LOCAL_WORLD_SIZE=8 WORLD_SIZE=32 MASTER_ADDR=gpu09 MASTER_PORT=4000";
    for restarts in 0..2 {
        let variables = format!("{STEP} {worker} TORCHELASTIC_RESTART_COUNT={restarts}");
        check(around(&variables), "torchrun-none-4000 gpu11 1/4 5/8/32 dials gpu09");
    }
}

#[test]
fn torchrun_is_read_from_its_command_line() {
    for (command, expected) in [
        (
            "torchrun --nnodes=2 --rdzv_backend c10d --rdzv-endpoint [fd00::1]:5 --rdzv-id x t.py",
            "torchrun-x-5 host ?/2 0/?/? meets at fd00::1",
        ),
        (
            "python -m torch.distributed.run --no-python --nnode 2 --node_rank=1 --master-addr a t",
            "torchrun-none-29500 host 1/2 0/?/? dials a",
        ),
        ("uv run torchrun --nproc 8 -m train --nnodes 2", "unnamed host 0/1 0/?/? OneNode"),
        ("torchrun --nnodes 2:4 t.py", "unnamed host 0/1 0/?/? Elastic"),
        (
            "torchrun --nnodes two",
            "torchrun's --nnodes is \"two\": expected a whole number above 0",
        ),
    ] {
        check(wrapping(command, ""), expected);
    }
    check(wrapping("torchrun --nnodes 4 t.py", STEP), "slurm-71.2 gpu11 3/4 0/?/? dials gpu08");
}

#[test]
fn torchrun_as_an_argument_is_no_launcher() {
    let command = "python train.py --launcher torchrun --epochs 3";
    check(wrapping(command, STEP), "slurm-71.2 gpu11 3/4 0/1/7 dials gpu08");
}

/// The variables and command of `host`, at 10.0.0.2, in a job whose head is at fd00::1.
fn settled(command: &str, variables: &str, head: &str) -> String {
    settled_with(&wrapping(command, variables), head, &Addresses::default())
}

/// Any faults come first.
fn settled_with(around: &Surroundings, head: &str, addresses: &Addresses) -> String {
    let identity = identify(around, &Flags { has_coordinator: true, ..Flags::default() }).unwrap();
    settled_as(around, &identity, head, addresses)
}

fn settled_as(
    around: &Surroundings,
    identity: &Identity,
    head: &str,
    addresses: &Addresses,
) -> String {
    let control = Control { interface: "eth0".into(), address: "10.0.0.2".parse().unwrap() };
    let plan = Plan {
        transport: Transport::Tcp,
        rail_rate: None,
        control_rate: None,
        evidence: Evidence::Inferred,
        coverage: None,
        digest: "".into(),
        libraries: [].into(),
        head: Some(Head { node: head.into(), address: "fd00::1".parse().unwrap() }),
        nodes: vec![NodePlan { control: Some(control), ..NodePlan::default() }],
        launcher_env: [].into(),
    };
    let settlement = settle(around, identity, &plan, addresses);
    let command = settlement.rewrite(&around.command.iter().map(Into::into).collect_vec());
    let command = command.iter().map(|word| word.display().to_string());
    let env = settlement.env.iter().map(|(name, value)| format!("{name}={value}"));
    settlement.faults.iter().cloned().chain(env).chain(command).join(" ")
}

#[test]
fn torchrun_meets_at_the_head() {
    let c10d = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint a";
    assert_eq!(
        settled(&format!("{c10d} t.py --rdzv-conf x"), "PET_RDZV_CONF=timeout=9", "host"),
        format!(
            "PET_LOCAL_ADDR=10.0.0.2 PET_RDZV_CONF=timeout=9,is_host=1 \
             {c10d} --rdzv_endpoint=[fd00::1]:29400 t.py --rdzv-conf x"
        )
    );
    assert!(settled(&format!("{c10d} t.py"), "", "other").contains("PET_RDZV_CONF=is_host=0 "));

    let etcd = "torchrun --nnodes 2 --rdzv-backend etcd --rdzv-endpoint db:2379 t.py";
    assert_eq!(settled(etcd, "", "host"), format!("PET_LOCAL_ADDR=10.0.0.2 {etcd}"));
    assert_eq!(settled("python t.py", STEP, "host"), "python t.py");
}

#[test]
fn torchrun_under_slurm_needs_only_its_size() {
    let in_step = |step: u32| {
        let variables = format!("{STEP} SLURM_STEP_ID={step}");
        settled("torchrun --nnodes=4 t.py", &variables, "gpu08")
    };
    assert!(in_step(0).contains("PET_NODE_RANK=3 PET_RDZV_ENDPOINT=[fd00::1]:1"));
    assert_ne!(in_step(0), in_step(1));
}

#[test]
fn kubeflow_is_read_from_torchruns_variables() {
    let pod = "PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_ADDR=t-0.t RANK=1 WORLD_SIZE=16";
    check(around(pod), "torchrun-none-29500 host 1/2 0/?/? dials t-0.t");
    check(around("PET_NNODES=1:4"), "unnamed host 0/1 0/?/? Elastic");
}

#[test]
fn pbs_lsf_and_flux_tasks_find_their_place() {
    let task = around("PBS_JOBID=5[2].s PBS_NODENUM=1 PBS_TASKNUM=4000000A");
    let node_file = Some("# two nodes\r\na\r\nA \r\n\r\nb\r\nb # again".into());
    check(Surroundings { node_file, ..task }, "pbs-5[2].s b 1/2 0/?/? dials a");

    let mut task = around("LSB_JOBID=5 LSB_JOBINDEX=2 LSB_RESTART=Y LSF_PM_TASKID=2");
    task.variables.insert("LSB_MCPU_HOSTS".into(), "a 4 Host.lab 4 ".into());
    check(task, "lsf-5.2-restart Host.lab 1/2 0/?/? dials a");

    let task = "FLUX_JOB_ID=ƒ3 FLUX_JOB_ID_PATH=/ƒ2/ƒ3 FLUX_JOB_NNODES=2 FLUX_TASK_LOCAL_ID=1";
    let in_slurm = around(&format!("{STEP} {task} FLUX_JOB_SIZE=4"));
    assert_eq!(told(&in_slurm, &meeting_at("a", None)), "flux-ƒ2/ƒ3 host ?/2 1/2/? meets at a");
    let uneven = around(&format!("{task} FLUX_JOB_SIZE=5"));
    assert_eq!(identify(&uneven, &Flags::default()), Err(Error::UnevenTasks));
}

#[test]
fn byteps_counts_its_scheduler_and_servers() {
    let job = "DMLC_NUM_WORKER=2 DMLC_NUM_SERVER=2 DMLC_PS_ROOT_URI=10.0.0.1 DMLC_PS_ROOT_PORT=9";
    let role = |role: &str| around(&format!("{job} DMLC_ROLE={role}"));
    check(role("scheduler"), "byteps-9 host ?/5 0/?/? hosts 10.0.0.1");
    check(role("server"), "byteps-9 host ?/5 0/?/? meets at 10.0.0.1");
    check(role("worker DMLC_NUM_WORKER=1"), "byteps-9 host 0/1 0/?/? OneNode");
}

#[test]
fn flags_stand_in_for_a_launcher() {
    let nothing = around("");
    let site = Flags { has_coordinator: true, ..Flags::default() };
    assert_eq!(told(&nothing, &site), "unnamed host 0/1 0/?/? NoLauncher");
    assert_eq!(told(&around(STEP), &site), "slurm-71.2 gpu11 3/4 0/1/7 coordinator");
    assert_eq!(
        told(&nothing, &Flags { node_count: Some(2), ..site }),
        "the environment does not tell which job this is: pass --job ID"
    );
    assert_eq!(
        told(&nothing, &meeting_at("a", None)),
        "the environment does not tell how many nodes the job has: pass --nnodes N"
    );
    let ranked = |rank| Flags { node_rank: Some(rank), ..meeting_at("a", Some(2)) };
    assert_eq!(told(&nothing, &ranked(0)), "unnamed host 0/2 0/?/? hosts a");
    assert_eq!(
        told(&nothing, &ranked(2)),
        "node rank 2 is outside a job of 2 nodes, whose ranks start at 0"
    );
}

#[test]
fn a_broken_variable_is_named() {
    for (variable, error) in [
        ("SLURM_NODEID=-1", "SLURM_NODEID is \"-1\": expected a whole number"),
        (
            "SLURM_STEP_TASKS_PER_NODE=2(x3)",
            "SLURM_STEP_TASKS_PER_NODE is \"2(x3)\": it ends before this node's place",
        ),
        ("SLURM_STEP_NODELIST=,", "SLURM_STEP_NODELIST is \",\": names no node"),
    ] {
        check(around(&format!("{STEP} {variable}")), error);
    }
}

fn identity_of(around: &Surroundings) -> Identity {
    identify(around, &Flags { has_coordinator: true, ..Flags::default() }).unwrap()
}

#[test]
fn an_id_that_may_repeat_gains_the_head_and_all_that_holds_the_whole_job() {
    let one_node_step = format!("{STEP} SLURM_STEP_NUM_NODES=1 SLURM_NODEID=0");
    for (head, variables, expected) in [
        ("H1", "", "@h1"),
        ("localhost", "", "@host"),
        ("127.0.0.1", "", "@host"),
        ("h1", "SLURM_JOB_ID=7", "@h1+slurm-7"),
        ("h1", STEP, "@h1+slurm-71.2"),
        ("h1", &one_node_step, "@h1+slurm-71"),
        ("h1", "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=1", "@h1"),
        ("h1", "PBS_JOBID=5.s", "@h1+pbs-5.s"),
        ("h1", "LSB_JOBID=5", "@h1+lsf-5"),
        ("h1", "FLUX_JOB_ID=f3 FLUX_JOB_NNODES=4 SLURM_JOB_ID=7", "@h1+flux-f3+slurm-7"),
        ("h1", "JOB_COMPLETION_INDEX=0", "@h1"),
    ] {
        let expected = format!("torchrun-none-29500{expected}");
        let torchrun = wrapping(&format!("torchrun --nnodes 4 --master-addr {head} t"), variables);
        assert_eq!(identity_of(&torchrun).site_job, expected);
        let worker = "TORCHELASTIC_RUN_ID=none GROUP_WORLD_SIZE=4 MASTER_PORT=29500";
        let worker = around(&format!("{variables} {worker} MASTER_ADDR={head}"));
        assert_eq!(identity_of(&worker).site_job, expected);
    }
    let pod = around("PET_NNODES=2 PET_MASTER_ADDR=t-0.t");
    let pod = Surroundings { namespace: Some("ada\n".into()), ..pod };
    assert_eq!(identity_of(&pod).site_job, "torchrun-none-29500@t-0.t+namespace-ada");
}

#[test]
fn an_id_that_is_unique_or_typed_stays_as_it_is() {
    assert_eq!(identity_of(&wrapping("torchrun --nnodes 4 t", STEP)).site_job, "slurm-71.2");
    assert_eq!(identity_of(&around(&format!("{RANKS} {OPEN_MPI_4}"))).site_job, "mpirun-129-4100");
    let named = Flags { job: Some("mine".into()), ..Flags::default() };
    let identity = identify(&wrapping("torchrun --nnodes 4 --master-addr a t", STEP), &named);
    assert_eq!(identity.unwrap().site_job, "mine");
}

#[test]
fn munge_is_used_where_slurm_itself_uses_it() {
    let socket = |conf: &str| {
        let step = Surroundings { slurm_conf: Some(conf.into()), ..around(STEP) };
        identity_of(&step).munge.map(|munge| munge.socket)
    };
    assert_eq!(socket("#AuthType=auth/slurm\nAuthType=auth/munge\r\n"), Some(None));
    assert_eq!(socket("authinfo=ttl=9,socket=/run/m # ours"), Some(Some("/run/m".into())));
    assert_eq!(socket("AuthType=auth/slurm"), None);
    assert_eq!(identity_of(&around("PET_NNODES=2 PET_MASTER_ADDR=a")).munge, None);
}

#[test]
fn a_host_list_keeps_others_out_only_if_it_is_whole_and_spelt_as_the_nodes_are() {
    let listed = |more: &str| identity_of(&around(&format!("{STEP} {more}"))).listed_nodes();
    assert_eq!(listed("").unwrap(), ["gpu08", "gpu09", "gpu10", "gpu11"]);
    assert_eq!(listed("SLURMD_NODENAME=other"), None);
    assert_eq!(listed("SLURM_STEP_NODELIST=gpu[10-11]"), None);
}

#[test]
fn slurm_conf_gives_the_first_nodes_address() {
    let with = |conf: &str| Surroundings { slurm_conf: Some(conf.into()), ..around(STEP) };
    for (conf, hosts) in [
        (
            "NodeName=a NodeAddr=b\r\nnodename=gpu[07-09] NodeAddr=10.0.0.[7-9] # x",
            "gpu08,10.0.0.8",
        ),
        ("NodeName=gpu08,gpu09 NodeHostname=\"p,q\" CPUs=8", "gpu08,p"),
        ("NodeName=gpu[07-09] NodeAddr=p,p,q", "gpu08"),
        ("#NodeName=gpu08 NodeAddr=p\nNodeName=gpu08", "gpu08"),
    ] {
        check(with(conf), &format!("slurm-71.2 gpu11 3/4 0/1/7 dials {hosts}"));
    }
}

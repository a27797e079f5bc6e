//! The second of two hosts, as `railcheck launch` starts it.

use super::*;

const PLACE: &str = "PET_NNODES=2 PET_NODE_RANK=1 PET_MASTER_PORT=7 NODE_RANK=1 NNODES=2";
const CONFIG: &str = "num_machines: 2\nmachine_rank: 0\nmain_process_ip: old\n";

/// The command with what is added to it, or why it is not started. `job.sh` holds `script`.
fn launched(command: &str, script: &str) -> String {
    let files = [("job.yaml", CONFIG), ("hosts", "a slots=1\nb slots=1\n"), ("job.sh", script)];
    let files = Files::Given(files.map(|(name, text)| (name.into(), text.into())).into());
    let around = Surroundings { files, ..wrapping(command, PLACE) }.awaiting("MASTER_ADDR");
    let flags = Flags { node_rank: Some(1), is_launched: true, ..meeting_at("a", Some(2)) };
    let identity = identify(&around, &flags).unwrap();
    misfit(&around, &identity).unwrap_or_else(|| {
        let settled = settled_as(&around, &identity, "a", &Addresses::default());
        settled.split(' ').filter(|word| !word.starts_with("PET_")).join(" ")
    })
}

#[test]
fn each_launcher_is_given_its_place() {
    let accelerate = "--main_process_ip=fd00::1 --machine_rank=1";
    for (before, added, after) in [
        ("accelerate launch --num_machines 2", accelerate, "t.py"),
        ("accelerate launch --config_file job.yaml", accelerate, "t.py"),
        ("accelerate launch --num_machines 2 --main_process_ip a", "--machine_rank=1", "t.py"),
        ("deepspeed -H hosts --no_ssh", "--master_addr=fd00::1 --node_rank=1", "t.py"),
        ("fabric run", "--main_address=fd00::1 --node_rank=1", "--num-nodes 2 t.py"),
        ("vllm serve m", "--master-addr=fd00::1 --node-rank=1 --headless", "--nnodes 2"),
        ("sglang serve", "--node-rank=1", "--nnodes 2 --dist-init-addr a:9"),
        ("torchrun --node-rank 0", "--node_rank=1", "t.py"),
    ] {
        assert_eq!(launched(&format!("{before} {after}"), ""), format!("{before} {added} {after}"));
    }
}

#[test]
fn a_command_that_would_not_make_one_job_of_the_hosts_is_stopped() {
    for (command, cause) in [
        ("torchrun --nnodes 3 t.py", "a job of 3"),
        ("torchrun --nnodes 3:4 --rdzv-backend c10d t.py", "a job of 3"),
        ("python -m torch.distributed.run --standalone t.py", "a job of 1"),
        ("accelerate launch --num_machines 3 t.py", "a job of 3"),
        ("deepspeed t.py", "a job of 1"),
        ("deepspeed --hostfile hosts t.py", "deepspeed starts the other nodes itself"),
        ("mpirun --host a,b ./app", "mpirun starts the other nodes itself"),
        ("vllm serve m --nnodes 2 --node-rank 0", "would take node rank 0"),
    ] {
        for said in [launched(command, ""), launched("sh job.sh", command)] {
            assert!(said.contains(cause), "{command}: {said}");
        }
    }
    for script in ["torchrun --node-rank 0 t.py", "accelerate launch --config_file job.yaml t.py"] {
        assert!(launched("sh job.sh", script).ends_with("pass it $NODE_RANK and $MASTER_ADDR"));
    }
}

#[test]
fn a_script_that_may_fit_is_started() {
    for script in [
        "torchrun t.py",
        "torchrun --nnodes 1:4 --rdzv-backend c10d t.py",
        "torchrun --nnodes $NNODES --node-rank $NODE_RANK --master-addr $MASTER_ADDR t.py",
        "accelerate launch t.py",
        "accelerate launch --num_machines 2 --machine_rank $(cat rank) t.py",
        "if [ $NNODES = 1 ]; then torchrun --standalone t.py; else torchrun t.py; fi",
        "mpirun -n 8 ./app",
    ] {
        assert_eq!(launched("sh job.sh", script), "sh job.sh", "{script}");
    }
}

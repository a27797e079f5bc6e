//! Jobs that are found in the command, or in variables that prove no peer.

use super::*;

const SKY: &str = "SKYPILOT_NODE_RANK=1 SKYPILOT_TASK_ID=t7";
const HOSTFILE: &str = "# hosts\r\na slots=2\r\n\r\nb  slots=2 # fast\r\nc slots=1\r\n";
const ONE_NODE: &str = "unnamed host 0/1 0/?/? OneNode";

fn with_files(around: Surroundings, files: &[(&str, &str)]) -> Surroundings {
    let files = files.iter().map(|&(path, text)| (path.into(), text.into()));
    Surroundings { files: Files::Given(files.collect()), ..around }
}

fn in_file(script: &str, variables: &str) -> Surroundings {
    with_files(wrapping("bash job.sh", variables), &[("job.sh", script)])
}

fn inline(script: &str, variables: &str) -> Surroundings {
    Surroundings { command: vec!["sh".into(), "-c".into(), script.into()], ..around(variables) }
}

fn on_skypilot(mut around: Surroundings) -> Surroundings {
    around.variables.insert("SKYPILOT_NODE_IPS".into(), "10.0.0.1\n10.0.0.2\n".into());
    around
}

/// `expected` ends with the port at which the command itself would wait, or with `briefly`.
#[track_caller]
fn check_inferred(around: Surroundings, expected: &str) {
    let inferred = identify(&around, &Flags::default()).unwrap().inferred;
    let wait = inferred.map_or(String::new(), |inferred| match inferred.waits_at {
        Some(port) => format!(" :{port}"),
        None => " briefly".into(),
    });
    assert_eq!(told(&around, &Flags::default()) + &wait, expected, "{:?}", around.command);
}

#[track_caller]
fn check_unchecked(around: Surroundings, advice: &str) {
    let said = told(&around, &Flags::default());
    assert!(said.starts_with("unchecked: ") && said.contains(advice), "{said}");
}

#[test]
fn launchers_are_read_from_their_flags() {
    for (command, expected) in [
        (
            "accelerate launch --multi_gpu --num-machines 2 --machine_rank=1 --main_process_ip a t.py",
            "accelerate-29500 host 1/2 0/?/? dials a :29500",
        ),
        (
            "python -m accelerate.commands.launch --num_machines 2 --rdzv_backend c10d \
             --main_process_ip a --main_process_port 7 --unheard_of t.py --num_machines 3",
            "accelerate-7 host ?/2 0/?/? meets at a :7",
        ),
        (
            "tune run --nnodes 2 --node_rank 1 --rdzv_endpoint a:7 recipe --config c",
            "torchrun-none-7 host 1/2 0/?/? dials a :7",
        ),
        (
            "fabric run t.py --num-nodes=2 --node-rank 1 --main-address a",
            "lightning-29400 host 1/2 0/?/? dials a :29400",
        ),
        (
            "vllm serve M -tp 8 --headless -n 2 -r 1 --master-addr a",
            "vllm-29501 host 1/2 0/?/? dials a :29501",
        ),
        (
            "python3 -u -m sglang.launch_server --tp 16 --dist-init-addr [fd00::1]:7 --nnodes 2",
            "sglang-7 host 0/2 0/?/? hosts fd00::1 :7",
        ),
        (
            "env A=1 uv run --frozen conda run -n e sglang serve --nnodes=2 --node-rank=1 --nccl-init-addr a:7",
            "sglang-7 host 1/2 0/?/? dials a :7",
        ),
        ("accelerate launch --num_processes 8 t.py", ONE_NODE),
        ("deepspeed --num_gpus 8 t.py", ONE_NODE),
        ("tune run --nproc_per_node 8 recipe", ONE_NODE),
        ("accelerate launch --num_machines 2 --help", "unnamed host 0/1 0/?/? NoLauncher"),
        ("python t.py --with deepspeed x.py", "unnamed host 0/1 0/?/? NoLauncher"),
        ("mpirun -np 8 -H localhost:8 ./app", "unnamed host 0/1 0/?/? NoLauncher"),
    ] {
        check_inferred(wrapping(command, ""), expected);
    }
}

#[test]
fn accelerate_takes_from_its_config_file_what_is_not_typed() {
    let yaml = "\u{feff}distributed_type: MULTI_GPU\r\nnum_machines: 2 # two\r\nmachine_rank: 0\r\n\
        main_process_ip: 'a'\r\nmain_process_port: null\r\nrdzv_backend: c10d\r\n";
    let json = r#"{"num_machines": 3, "main_process_ip": "b", "distributed_type": "NO"}"#;
    let files = [("/h/.cache/huggingface/accelerate/default_config.yaml", yaml), ("c.json", json)];
    let launch = |flags: &str, variables: &str| {
        with_files(wrapping(&format!("accelerate launch {flags} t.py"), variables), &files)
    };
    check_inferred(launch("", "HOME=/h"), "accelerate-29500 host 0/2 0/?/? hosts a :29500");
    check_inferred(
        launch("--machine_rank 1", "HF_HOME=/h/.cache/huggingface"),
        "accelerate-29500 host 1/2 0/?/? dials a :29500",
    );
    check_inferred(
        launch("--config_file c.json", "HOME=/h"),
        "accelerate-29500 host 0/3 0/?/? hosts b briefly",
    );
    check_inferred(launch("--num_machines 1", "HOME=/h"), ONE_NODE);
    check_inferred(launch("--cpu", "HOME=/h"), ONE_NODE);
    check_unchecked(launch("--config_file lost", "HOME=/h"), "pass --nnodes N");
}

#[test]
fn deepspeeds_hostfile_is_narrowed_as_deepspeed_does_it() {
    let config = "distributed_type: DEEPSPEED\nnum_machines: 2\nmachine_rank: 1\ndeepspeed_config:\n  \
        deepspeed_hostfile: h\n  deepspeed_multinode_launcher: nossh\n  deepspeed_exclusion_filter: a";
    let files = [("h", HOSTFILE), ("c", config)];
    let command = |words: &str| with_files(wrapping(&format!("{words} t.py"), ""), &files);
    for (flags, expected) in [
        ("", "1/3 0/?/? dials a"),
        ("--num_nodes 2 --master_addr m", "1/2 0/?/? dials m"),
        ("-i c@b:1", "1/2 0/?/? dials b"),
        ("--exclude a:0,1@b:0", "1/2 0/?/? dials b"),
    ] {
        check_inferred(
            command(&format!("deepspeed -H h --no_ssh --node_rank=1 {flags}")),
            &format!("deepspeed-29500 host {expected} :29500"),
        );
    }
    check_inferred(
        command("accelerate launch --config_file c"),
        "deepspeed-29500 host 1/2 0/?/? dials b :29500",
    );
    check_inferred(command("deepspeed --hostfile h --include b"), ONE_NODE);
    check_inferred(command("deepspeed --hostfile lost"), ONE_NODE);
    let pdsh = |words| identify(&command(words), &Flags::default()).unwrap().pdsh;
    assert_eq!(pdsh("deepspeed -H h"), Some(Pdsh { names_master: false }));
    assert_eq!(pdsh("deepspeed -H h --launcher openmpi"), None);
    assert_eq!(
        pdsh(
            "accelerate launch --config_file c --deepspeed_multinode_launcher pdsh --main_process_ip b"
        ),
        Some(Pdsh { names_master: true })
    );
    check_unchecked(command("deepspeed --hostfile h"), "deepspeed starts the job's other nodes");
}

#[test]
fn a_rank_of_deepspeed_knows_its_siblings() {
    let rank = "CROSS_SIZE=2 CROSS_RANK=1 LOCAL_RANK=3 LOCAL_SIZE=4 MASTER_ADDR=a MASTER_PORT=7";
    check_inferred(around(rank), "deepspeed-7 host 1/2 3/4/? dials a");
}

#[test]
fn variables_alone_never_hold_a_job_for_long() {
    for (variables, expected) in [
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=7", "pytorch-7 host 1/2 0/?/? dials a"),
        (
            "NODE_RANK=0 WORLD_SIZE=2 MASTER_ADDR=a MASTER_PORT=7",
            "pytorch-7 host 0/2 0/?/? hosts a",
        ),
        (
            "NODE_RANK=1 NNODES=2 RANK=8 WORLD_SIZE=16 MASTER_ADDR=a",
            "pytorch-0 host 1/2 0/?/? dials a",
        ),
        (
            "LWS_LEADER_ADDRESS=v-0.v.ns LWS_GROUP_SIZE=4 LWS_WORKER_INDEX=3",
            "leaderworkerset-v-0 host 3/4 0/?/? dials v-0.v.ns",
        ),
        (
            "LWS_LEADER_ADDRESS=host.v LWS_GROUP_SIZE=4",
            "leaderworkerset-host host 0/4 0/?/? hosts host.v",
        ),
        (
            r#"SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-2 TRAINING_JOB_NAME=j"#,
            "sagemaker-j algo-2 1/2 0/?/? dials algo-1",
        ),
    ] {
        check_inferred(around(variables), &format!("{expected} briefly"));
    }
    check_inferred(on_skypilot(around(SKY)), "skypilot-t7 host 1/2 0/?/? dials 10.0.0.1 briefly");
    check_inferred(
        wrapping(
            "env NODE_RANK=1 python t.py fit --trainer.num_nodes=2",
            "WORLD_SIZE=16 MASTER_ADDR=a MASTER_PORT=7",
        ),
        "lightning-7 host 1/2 0/?/? dials a :7",
    );
}

#[test]
fn a_job_of_one_node_waits_for_nobody_whatever_its_world_size() {
    for variables in [
        "WORLD_SIZE=8",
        "WORLD_SIZE=8 MASTER_ADDR=host",
        "WORLD_SIZE=8 RANK=0",
        "WORLD_SIZE=8 RANK=3 MASTER_ADDR=localhost",
        "WORLD_SIZE=8 NODE_RANK=0 MASTER_ADDR=127.0.0.1",
        "WORLD_SIZE=8 RANK=3 MASTER_ADDR=host LOCAL_WORLD_SIZE=8",
        "WORLD_SIZE=8 RANK=0 NODE_RANK=0 NNODES=1 MASTER_ADDR=host",
        "WORLD_SIZE=1 RANK=0 MASTER_ADDR=a",
        "WORLD_SIZE=8 RANK=0 MASTER_ADDR=a SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=1",
    ] {
        let identity = identify(&around(variables), &Flags::default()).unwrap();
        let is_alone = matches!(identity.meeting, Meeting::Alone(_));
        assert!(is_alone && identity.unchecked.is_none(), "{variables}");
    }
    let alone = inline("torchrun --standalone $(cat flags) t.py", SKY);
    check_inferred(on_skypilot(alone), ONE_NODE);
}

#[test]
fn what_started_this_process_and_the_flags_count_for_more() {
    let command = "accelerate launch --num_machines 2 --main_process_ip a t.py";
    let plain = "RANK=1 WORLD_SIZE=32 MASTER_ADDR=b";
    check_inferred(
        wrapping(command, &format!("{STEP} {plain}")),
        "slurm-71.2 gpu11 3/4 0/1/7 dials gpu08",
    );
    let placed = Flags { node_rank: Some(1), ..meeting_at("c", Some(3)) };
    assert_eq!(told(&wrapping(command, plain), &placed), "unnamed host 1/3 0/?/? dials c");
    let sized = Flags { node_count: Some(2), ..Flags::default() };
    assert_eq!(told(&around(plain), &sized), "pytorch-0 host 1/2 0/?/? dials b");
    assert_eq!(identify(&around(plain), &sized).unwrap().inferred, None);
    let one = Flags { node_count: Some(1), ..Flags::default() };
    assert_eq!(told(&wrapping(command, plain), &one), ONE_NODE);
}

#[test]
fn torchrun_is_found_in_a_script() {
    let megatron = "NNODES=${NNODES:-2}\nARGS=(\n  --nnodes $NNODES\n  --node_rank $R --master_addr a\n)\n\
        torchrun --standalone prepare.py\ntorchrun ${ARGS[@]} t.py";
    check_inferred(in_file(megatron, "R=1"), "torchrun-none-29500 host 1/2 0/?/? dials a :29500");
    let branches = "if x; then vllm serve -n 2 --master-addr a; else vllm serve -n 2 -r $R --master-addr a; fi";
    check_inferred(inline(branches, "R=1"), "vllm-29501 host ?/2 0/?/? meets at a briefly");
    let computed =
        "torchrun --nnodes 2 --master_addr $(echo \"$SKYPILOT_NODE_IPS\" | head -n1) t.py";
    check_inferred(
        on_skypilot(inline(computed, SKY)),
        "skypilot-t7 host 1/2 0/?/? dials 10.0.0.1 briefly",
    );
}

#[test]
fn signs_of_peers_that_cannot_be_found_leave_the_job_unchecked() {
    for (command, advice) in [
        ("torchrun --nnodes 2 t.py", "pass --rendezvous HOST"),
        ("torchrun --nnodes $(wc -l <hosts) --master_addr a t.py", "pass --nnodes N"),
        ("accelerate launch --num_machines 2 --machine_rank 2 --main_process_ip a t.py", "outside"),
        ("vllm serve M --headless --data-parallel-address a", "pass --nnodes N"),
        ("ray start --address a:6379", "pass --nnodes N"),
        ("NODE_RANK=1 MASTER_ADDR=a python t.py", "pass --nnodes N"),
        ("NNODES=2 python t.py", "pass --nnodes N"),
        ("NODE_RANK=1 python t.py", "pass --nnodes N"),
        ("WORLD_SIZE=16 LOCAL_WORLD_SIZE=8 python t.py", "pass --nnodes N"),
        ("WORLD_SIZE=16 MASTER_ADDR=a python t.py", "pass --nnodes N"),
        ("unheard-of run --nnodes 2 t.py", "pass --nnodes N"),
        ("unheard-of run --hostfile hosts t.py", "pass --nnodes N"),
        ("mpirun --host a,b ./app", "mpirun starts the job's other nodes"),
        ("srun -N2 torchrun --nnodes 2 --master_addr a t.py", "srun starts"),
    ] {
        check_unchecked(inline(command, ""), advice);
    }
    check_unchecked(wrapping("srun -N 2 torchrun --nnodes 2 --master_addr a t", ""), "srun starts");
}

#[test]
fn a_launcher_that_is_told_only_its_size_is_given_its_place() {
    for (command, expected) in [
        (
            "accelerate launch --num_machines 4 t.py",
            "accelerate launch --num_machines 4 --main_process_ip=fd00::1 --machine_rank=3 t.py",
        ),
        (
            "vllm serve M --nnodes 4",
            "vllm serve M --master-addr=fd00::1 --node-rank=3 --headless --nnodes 4",
        ),
        ("vllm serve M --nnodes 4 --master-addr a", "vllm serve M --nnodes 4 --master-addr a"),
        ("vllm serve M --nnodes 2", "vllm serve M --nnodes 2"),
    ] {
        assert_eq!(settled(command, STEP, "gpu08"), expected);
    }
    let in_script =
        settled_with(&in_file("torchrun --nnodes 4 t.py", STEP), "gpu08", &Addresses::default());
    assert!(in_script.contains("PET_MASTER_ADDR=fd00::1 PET_MASTER_PORT=1"), "{in_script}");
    let tune = settled("tune run --nnodes 4 --master_addr a recipe", STEP, "gpu08");
    assert!(tune.contains("PET_RDZV_ENDPOINT=a:29500 "), "{tune}");
}

#[test]
fn the_node_at_a_scripts_c10d_endpoint_is_told_to_host_it() {
    let address = |text: &str| text.parse().unwrap();
    let elsewhere =
        Addresses { of_hostname: Some(vec![address("127.0.1.1")]), ..Addresses::default() };
    let here = Addresses { as_head: Some(address("10.0.0.2")), ..elsewhere.clone() };
    let c10d = "torchrun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint 10.0.0.2";
    let (plain, with_conf) = (format!("{c10d} t.py"), format!("{c10d} --rdzv-conf a=1 t.py"));
    let own = "PET_LOCAL_ADDR=10.0.0.2";
    let hosts = format!("{own} PET_RDZV_CONF=is_host=1 bash job.sh");

    assert_eq!(settled_with(&in_file(&plain, ""), "other", &here), hosts);
    assert_eq!(
        settled_with(&in_file(&plain, ""), "host", &elsewhere),
        format!("{own} bash job.sh")
    );
    assert_eq!(
        settled_with(&inline(&with_conf, ""), "host", &here),
        format!("{own} sh -c {c10d} --rdzv-conf a=1 '--rdzv_conf=a=1,is_host=1' t.py")
    );
    let fault = settled_with(&in_file(&with_conf, ""), "host", &here);
    assert!(fault.starts_with("the name host does not resolve to 10.0.0.2"), "{fault}");

    // Where no torchrun can be seen, the plan's head is told, and only if its name is of no use.
    let hidden = in_file("$(cat launcher) t.py", STEP);
    assert_eq!(settled_with(&hidden, "gpu11", &elsewhere), hosts);
    let named = Addresses { of_hostname: Some(vec![address("10.0.0.2")]), ..Addresses::default() };
    assert_eq!(settled_with(&hidden, "gpu11", &named), "bash job.sh");
}

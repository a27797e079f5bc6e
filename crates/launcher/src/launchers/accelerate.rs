//! `accelerate launch`, which takes from its config file what is not typed.

use super::{Command, Launch, deepspeed::Hosts, torchrun};
use crate::{
    Surroundings,
    command::{Call, is_among},
    options::{Grammar, Options},
    settlement::Settler,
};

pub(super) const COMMAND: Command = Command { grammar: &GRAMMAR, add_config, read, settle };

const GRAMMAR: Grammar = Grammar {
    commands: &[
        "accelerate launch",
        "accelerate-launch",
        "-m accelerate.commands.launch",
        "-m accelerate.commands.accelerate_cli launch",
    ],
    switches: Some(
        "cpu debug downcast_bf16 dynamo_use_dynamic dynamo_use_fullgraph \
         dynamo_use_regional_compilation enable_cpu_affinity fp8_use_autocast_during_eval h help \
         ipex m module multi_gpu no_python no_tpu_cluster q quiet same_network tpu tpu_cluster \
         tpu_use_sudo use_deepspeed use_fsdp use_megatron_lm use_parallelism_config use_xpu",
    ),
    aliases: &[("m", "module")],
    abbreviates: false,
};
/// Any of these overrules the config file's `distributed_type`.
const KINDS: &str = "cpu multi_gpu tpu use_deepspeed use_fsdp use_megatron_lm";
/// For these, it starts one process and leaves the meeting to that.
const PLAIN_TYPES: &str = "NO MULTI_CPU XLA";

fn add_config(options: &mut Options, around: &Surroundings) {
    options.add_config_named_by("config_file", around);
    if !options.has_any("config_file cpu") {
        options.add_config(&default_config(options.call), around);
    }
}

fn default_config(call: &Call) -> String {
    let cache = call.variable("XDG_CACHE_HOME").unwrap_or("~/.cache");
    let folder = call.variable("HF_HOME").map_or(format!("{cache}/huggingface"), String::from);
    let folder = match folder.strip_prefix('~') {
        Some(rest) => format!("{}{rest}", call.variable("HOME").unwrap_or_default()),
        None => folder,
    };
    format!("{folder}/accelerate/default_config.yaml")
}

/// The backend by which it has the `deepspeed` command start the job, if it does.
fn deepspeed_backend<'a>(options: &'a Options) -> Option<&'a str> {
    let is_configured = options.get("distributed_type") == Some("DEEPSPEED");
    let is_used = options.has_any("use_deepspeed") || is_configured && !options.has_any(KINDS);
    let backend = options.get("deepspeed_multinode_launcher").unwrap_or("pdsh");
    (is_used && backend != "standard").then_some(backend)
}

fn hosts<'a>(options: &'a Options) -> Hosts<'a> {
    let exclude = options.get("deepspeed_exclusion_filter");
    let include = options.get("deepspeed_inclusion_filter").filter(|_| exclude.is_none());
    Hosts { file: options.get("deepspeed_hostfile"), include, exclude, most: None }
}

/// accelerate never takes this one from its config file.
fn is_c10d(options: &Options) -> bool {
    options.typed("rdzv_backend") == Some("c10d")
}

fn read(options: &Options, around: &Surroundings) -> Option<Launch> {
    if options.get("compute_environment") == Some("AMAZON_SAGEMAKER") {
        return None;
    }
    let port = options.get("main_process_port").or(Some("29500"));
    let rank = options.get("machine_rank").or(Some("0")).filter(|_| !is_c10d(options));
    let host = options.get("main_process_ip");
    let launch = Launch::placed("accelerate", options.get("num_machines"), rank, host, port);
    if launch.is_one_node() {
        return Some(launch);
    }
    if options.known("mpirun_hostfile").is_some() {
        return Some(Launch::elsewhere("accelerate's mpirun"));
    }
    Some(match deepspeed_backend(options) {
        Some("nossh") => hosts(options).launch_here(options.call, around, rank, host, port),
        Some(backend) => hosts(options).launch_elsewhere(options.call, around, backend, host),
        None => {
            let is_plain =
                options.get("distributed_type").is_some_and(|kind| is_among(PLAIN_TYPES, kind));
            let waits = !is_plain && !options.has_any("cpu");
            Launch { waits_at: launch.waits_at.filter(|_| waits), ..launch }
        }
    })
}

fn settle(options: &Options, settler: &mut Settler) {
    if deepspeed_backend(options).is_some() && !settler.identity.is_launched {
        return;
    }
    let host = options.get("main_process_ip");
    let address = settler.head.address.to_string();
    settler.supply_place(options, ["main_process_ip", "machine_rank"], address);
    if is_c10d(options) {
        // Of torchrun's variables, it leaves in force only those for which it has no option.
        settler.set("PET_LOCAL_ADDR", settler.address);
        torchrun::name_the_stores_host(options, host, options.typed("rdzv_conf"), false, settler);
    }
}

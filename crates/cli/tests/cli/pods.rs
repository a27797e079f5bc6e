use serde_json::{Value, json};

use crate::support::{Site, inventory};

/// The report for three pods, of which the last has a fault.
fn report(pod: impl Fn(u32) -> Value, spoil: fn(&mut Value)) -> String {
    let site = Site::new();
    for index in 0..3 {
        let mut node = inventory(index, true);
        node["context"] = json!({"pod": pod(index)});
        if index == 2 {
            spoil(&mut node);
        }
        site.write(&format!("n{index}.json"), node.to_string());
    }
    let text = site.run("railcheck plan n0.json n1.json n2.json --transport rdma", 3).stdout();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn findings_name_the_pods_node_and_a_field_of_the_manifest() {
    let faults: [(fn(&mut Value), _); 4] = [
        (|node| node["context"]["memlock_bytes"] = 65536.into(), "IPC_LOCK"),
        (|node| node["rdma"][0]["unusable"] = "absent".into(), "resources.limits"),
        (|node| node["rdma"][0]["ports"][0]["state"] = "down".into(), "or a node affinity"),
        (
            |node| node["rdma"][0]["ports"][0]["gids"][0]["gid"] = "fec0::1".into(),
            "one fabric with",
        ),
    ];
    for (spoil, remedy) in faults {
        let text = report(|index| json!({"node": format!("gpu{index}")}), spoil);
        assert!(text.contains("(on Kubernetes node gpu2)") && text.contains(remedy), "{text}");
        assert!(text.contains("alternative: without n2") && !text.contains("Slurm"), "{text}");
    }
    assert!(report(|_| json!({}), faults[0].0).contains("spec.nodeName as NODE_NAME"));
}

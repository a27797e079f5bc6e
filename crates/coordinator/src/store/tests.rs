use std::{fs, path::Path, sync::Arc, time::Duration};

use railcheck_api::{Protobuf, history::RoundKind};
use railcheck_model::{Gap, Inventory, Outcome, Policy, parse_inventories};
use tempfile::TempDir;

use super::{journal::KeyValues, *};

const NONE: &Inputs = &Inputs { inventories: Vec::new(), probes: None };

fn open(folder: &Path) -> anyhow::Result<Journal<Disk>> {
    Disk::open(folder).map(|disk| Journal::new(disk.into()))
}

fn record(principal: &str, job: &str, round: u64, at_seconds: u64) -> Record {
    let key = JobKey { principal: principal.into(), job: job.into(), kind: RoundKind::Join };
    let outcome = Outcome::new(Policy::default(), 2, Vec::new(), None);
    let record = Record::new(key, round, outcome, vec![(round.into(), "n1".into())]);
    Record { decided_at: Duration::from_secs(at_seconds), ..record }
}

/// Too random to compress into one piece.
fn bulky_inputs() -> Inputs {
    let text = r#"{"format": 1, "node": "n1", "interfaces": []}"#;
    let why = (0..40_000_u32).map(|n| blake3::hash(&n.to_be_bytes()).to_string()).collect();
    let gaps = vec![Gap { what: "bulk".into(), why }];
    let inventory = Inventory { gaps, ..parse_inventories(text).unwrap().remove(0) };
    let end =
        r#"{"node": "n1", "endpoint": {"tcp": {"interface": "e", "address": "::1", "mtu": 9}}}"#;
    let path = format!(
        r#"{{"probe": {{"ends": [{end}, {end}]}}, "seen": ["passed", {{"failed": "no"}}]}}"#
    );
    let probes = serde_json::from_str(&format!("[[{path}], []]")).unwrap();
    Inputs { inventories: vec![inventory.into()], probes: Some(Arc::new(probes)) }
}

async fn listed(store: &dyn Store, principal: Option<&str>, job: Option<&str>) -> Vec<String> {
    let rounds = store.list(principal.map(Into::into), job.map(Into::into), 9).await.unwrap();
    rounds
        .iter()
        .map(|summary| format!("{} {} {}", summary.principal, summary.job, summary.round))
        .collect()
}

#[tokio::test]
async fn both_stores_keep_the_first_verdict_and_list_the_newest_first() {
    let folder = TempDir::new().unwrap();
    let stores: [Box<dyn Store>; 2] =
        [Box::new(Memory::default()), Box::new(open(folder.path()).unwrap())];
    for store in stores {
        let records = [
            record("ada", "j", 1, 1),
            record("ada", "j", 2, 2),
            record("ad", "j", 1, 3),
            record("ada", "j2", 1, 4),
        ];
        let inputs = bulky_inputs();
        store.commit(&records[0], &inputs).await.unwrap();
        for record in &records[1..] {
            store.commit(record, NONE).await.unwrap();
        }
        assert_eq!(store.commit(&record("ada", "j", 1, 5), NONE).await, Err(StoreError::Taken));

        let key = &records[0].key;
        assert_eq!(
            store.rounds(key, u64::MAX, 8).await.unwrap(),
            [records[1].clone(), records[0].clone()]
        );
        assert_eq!(store.rounds(key, 1, 8).await.unwrap(), records[..1]);
        assert!(store.inventories(key, 1).await.unwrap() == [(*inputs.inventories[0]).clone()]);
        assert_eq!(store.probes(key, 1).await.unwrap().as_ref(), inputs.probes.as_deref());
        assert_eq!(store.probes(key, 2).await.unwrap(), None);
        assert_eq!(listed(&*store, None, None).await, ["ada j2 1", "ad j 1", "ada j 2", "ada j 1"]);
        assert_eq!(listed(&*store, None, Some("j")).await, ["ad j 1", "ada j 2", "ada j 1"]);
        assert_eq!(listed(&*store, Some("ad"), None).await, ["ad j 1"]);
        assert_eq!(listed(&*store, Some("ad"), Some("j")).await, ["ad j 1"]);
    }
}

#[tokio::test]
async fn commits_made_together_get_their_own_answers_and_expire_without_a_trace() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path()).unwrap();
    let records: Vec<_> = (0..200).map(|n| record("ada", "j", n / 2 + 1, n / 2 + 1)).collect();
    let inputs = Inputs { inventories: Vec::new(), ..bulky_inputs() };
    let results =
        futures_util::future::join_all(records.iter().map(|record| store.commit(record, &inputs)))
            .await;
    assert!(results.chunks(2).all(|pair| pair[0].is_ok() != pair[1].is_ok()));

    store.expire(Duration::from_secs(99)).await.unwrap();
    assert_eq!(listed(&store, None, None).await, ["ada j 100"]);
    assert_eq!(store.0.scan(vec![0]..vec![0xff], 99).await.unwrap().len(), 6);
}

#[tokio::test]
async fn a_users_rounds_are_listed_however_many_others_have_stored_since() {
    let folder = TempDir::new().unwrap();
    let store = open(folder.path()).unwrap();
    store.commit(&record("ada", "j", 1, 1), NONE).await.unwrap();
    let summary = record("bob", "j", 1, 2).summary().to_protobuf();
    let newer = |index: u64| ([&b"s"[..], &index.to_be_bytes()].concat(), summary.clone());
    store.0.put((0..100_000).map(newer).collect()).await.unwrap();
    assert_eq!(listed(&store, Some("ada"), None).await, ["ada j 1"]);
}

/// `released/` holds what each released format wrote. Its files are never changed.
#[tokio::test]
async fn a_store_of_format_1_opens_whole() {
    let folder = TempDir::new().unwrap();
    let packed = include_bytes!("released/1/rounds.redb.lz4");
    fs::write(
        folder.path().join("rounds.redb"),
        lz4_flex::decompress_size_prepended(packed).unwrap(),
    )
    .unwrap();
    fs::write(folder.path().join("format"), "railcheck store 1\n").unwrap();
    let store = open(folder.path()).unwrap();
    assert_eq!(listed(&store, None, None).await, ["ada j 1"]);
    let inventories = parse_inventories(include_str!("released/1/inventories.json")).unwrap();
    let outcome = serde_json::from_str(include_str!("released/1/outcome.json")).unwrap();
    let record = Record { outcome, ..record("ada", "j", 1, 1) };
    assert_eq!(store.rounds(&record.key, 1, 1).await.unwrap(), std::slice::from_ref(&record));
    assert_eq!(store.inventories(&record.key, 1).await.unwrap(), inventories);
    assert_eq!(store.probes(&record.key, 1).await.unwrap(), None);
    assert_eq!(store.nodes().await.unwrap(), []);
    for (user, node, rounds) in [("ada", "n1", 1), ("ada", "n2", 0), ("bob", "n1", 0)] {
        let found = list(&store, Some(user.into()), Some(node.into()), 9).await.unwrap();
        assert_eq!(found.len(), rounds, "{user} on {node}");
    }
}

#[tokio::test]
async fn a_newer_damaged_or_busy_store_is_refused_and_left_untouched() {
    let [clean, crashed] = [(); 2].map(|()| TempDir::new().unwrap());
    let store = open(clean.path()).unwrap();
    store.commit(&record("ada", "j", 1, 1), &bulky_inputs()).await.unwrap();
    store.commit(&record("ada", "j", 2, 2), NONE).await.unwrap();
    for name in ["format", "rounds.redb"] {
        fs::copy(clean.path().join(name), crashed.path().join(name)).unwrap();
    }
    assert_eq!(open(clean.path()).err().unwrap().to_string(), "another coordinator is using it");
    store.0.close();
    drop(store);

    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage, &str); 6] = [
        ("format", |bytes| *bytes = b"railcheck store 2\r\n".into(), "format 2, newer than"),
        ("format", Vec::clear, "damaged"),
        ("rounds.redb", Vec::clear, "damaged"),
        ("rounds.redb", |bytes| bytes.fill(7), "damaged"),
        ("rounds.redb", |bytes| bytes.truncate(bytes.len() / 3), "damaged"),
        (
            "rounds.redb",
            |bytes| bytes.iter_mut().skip(8192).step_by(100_000).for_each(|byte| *byte ^= 1),
            "damaged",
        ),
    ];
    for folder in [clean.path(), crashed.path()] {
        for (name, damage, expected) in damages {
            let sound = fs::read(folder.join(name)).unwrap();
            let mut damaged = sound.clone();
            damage(&mut damaged);
            fs::write(folder.join(name), &damaged).unwrap();
            let error = open(folder).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
            assert!(fs::read(folder.join(name)).unwrap() == damaged);
            fs::write(folder.join(name), sound).unwrap();
        }
        assert_eq!(listed(&open(folder).unwrap(), None, None).await, ["ada j 2", "ada j 1"]);
    }
}

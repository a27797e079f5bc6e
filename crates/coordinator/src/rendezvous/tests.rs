//! The state machine on virtual time. The harness stands in for the sessions and the store.

use std::collections::BTreeMap;

use railcheck_api::{history::RoundKind, protocol::Abilities};
use railcheck_model::{Code, Inventory, Outcome, Policy, parse_inventories};

use super::{
    round::{GRACE, LAST_CALL},
    *,
};
use crate::{
    Record,
    refusal::{Presence, contradictions, refuse},
};

const SECOND: Duration = Duration::from_secs(1);

struct Harness {
    machine: Rendezvous,
    now: Instant,
    stored: Vec<Record>,
    /// Decisions wait here while `stalled`.
    undecided: Vec<Decision>,
    stalled: bool,
    streams: StreamId,
    heard: BTreeMap<StreamId, Heard>,
}

#[derive(Default)]
struct Heard {
    nonce: Nonce,
    round: Option<u64>,
    note: Option<Text>,
    awaited: Vec<Text>,
    verdict: Option<Outcome>,
    reports: bool,
    is_confirmed: bool,
    end: Option<Result<(), EndCause>>,
}

fn key() -> JobKey {
    JobKey { principal: "ada".into(), job: "j".into(), kind: RoundKind::Join }
}

/// Node `rank` of `count`. Nonces differ by `run`.
fn node(rank: u32, count: u32, run: u128) -> Joining {
    let inventory = format!(
        r#"{{"format": 1, "node": "n{rank}", "interfaces": [{{"name": "eth0", "kind": "ethernet",
        "up": true, "mtu": 1500, "addresses": ["10.0.0.{}/24"]}}]}}"#,
        rank + 1
    );
    let inventory = parse_inventories(&inventory).unwrap().remove(0).into();
    let nonce = run * 1000 + u128::from(rank);
    Joining {
        node_count: Some(count),
        node_rank: Some(rank),
        timeout: 60 * SECOND,
        ..Joining::new("j".into(), nonce, inventory, Abilities::of_this_build(true))
    }
}

impl Harness {
    fn new() -> Self {
        Self {
            machine: Rendezvous::default(),
            now: Instant::now(),
            stored: Vec::new(),
            undecided: Vec::new(),
            stalled: false,
            streams: 0,
            heard: BTreeMap::new(),
        }
    }

    fn join(&mut self, joining: Joining) -> StreamId {
        self.join_job(&key(), joining)
    }

    fn join_job(&mut self, key: &JobKey, joining: Joining) -> StreamId {
        self.streams += 1;
        let (stream, now) = (self.streams, self.now);
        self.heard.insert(stream, Heard { nonce: joining.nonce, ..Heard::default() });
        let deadline = now + joining.timeout;
        let inventory = Surveyed::new(joining.inventory.clone());
        let member = Member { stream, inventory, joining: joining.into(), arrived: now, deadline };
        self.machine.join(key, member, now);
        self.run();
        stream
    }

    fn leave(&mut self, stream: StreamId) {
        self.machine.leave(&key(), stream, self.heard[&stream].nonce, self.now);
        self.run();
    }

    fn acknowledge(&mut self, stream: StreamId, wait_for_all: bool) {
        self.machine.acknowledge(&key(), stream, self.heard[&stream].nonce, wait_for_all, self.now);
        self.run();
    }

    fn wait(&mut self, time: Duration) {
        let until = self.now + time;
        while let Some(at) = self.machine.next_timer().filter(|at| *at <= until) {
            self.now = at;
            self.machine.tick(at);
            self.run();
        }
        self.now = until;
    }

    fn run(&mut self) {
        loop {
            let actions = self.machine.take_actions();
            let decisions = if self.stalled { Vec::new() } else { take(&mut self.undecided) };
            if actions.is_empty() && decisions.is_empty() {
                return;
            }
            actions.into_iter().for_each(|action| self.act(action));
            for decision in decisions {
                if self.machine.close(&decision.key, decision.ticket) {
                    self.commit(&decision);
                }
            }
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Load(key) => {
                let stored = self.stored.iter().rev().filter(|record| record.key == key);
                let closed = stored.map(|record| Arc::new(record.clone().into())).collect();
                self.machine.loaded(&key, Ok(closed), self.now);
            }
            Action::Accept { stream, round, note } => {
                let heard = self.heard.get_mut(&stream).unwrap();
                (heard.round, heard.note) = (Some(round), note);
            }
            Action::Progress(streams, progress) => streams.iter().for_each(|stream| {
                self.heard.get_mut(stream).unwrap().awaited.push(progress.awaited.clone());
            }),
            Action::Decide(decision) => self.undecided.push(decision),
            Action::Abandon(_) => {}
            Action::Deliver { stream, nonce, issued } => {
                let (heard, given) =
                    (self.heard.get_mut(&stream).unwrap(), issued.verdict_for(nonce));
                assert!(heard.verdict.replace(given.outcome).is_none(), "a second verdict");
                heard.reports = given.reports;
            }
            Action::End(stream, how) => self.heard.get_mut(&stream).unwrap().end = Some(how),
            Action::Confirm(stream) => self.heard.get_mut(&stream).unwrap().is_confirmed = true,
        }
    }

    fn commit(&mut self, decision: &Decision) {
        let joinings: Vec<_> = decision.members.iter().map(|member| &*member.joining).collect();
        let presence = Presence::of(&joinings);
        let mut findings = contradictions(&joinings, &presence);
        findings.extend(presence.missing(std::iter::empty()));
        let inventories: Vec<&Inventory> =
            joinings.iter().map(|joining| &*joining.inventory).collect();
        let outcome = match findings.is_empty() {
            true => {
                railcheck_report::outcome(railcheck_planner::plan(&inventories, &Policy::default()))
            }
            false => refuse(&Policy::default(), presence.node_count(), findings),
        };
        let members = joinings
            .iter()
            .map(|joining| (joining.nonce, joining.inventory.node.clone()))
            .collect();
        let record = Record::new(decision.key.clone(), decision.round, outcome, members);
        self.stored.push(record.clone());
        self.machine.committed(&decision.key, Ok(Arc::new(record.into())), self.now);
    }

    /// `agreed 1`, `refused 2: MESSAGE` or `waiting`.
    fn told(&self, stream: StreamId) -> String {
        let Some(outcome) = &self.heard[&stream].verdict else { return "waiting".into() };
        let cause = outcome.findings.first().filter(|_| outcome.plan.is_none());
        let cause = cause.map(|finding| format!(": {}", finding.message)).unwrap_or_default();
        format!("{} {}{cause}", outcome.verdict, outcome.round.unwrap())
    }
}

#[test]
fn the_last_node_closes_the_round_and_each_gets_only_its_own_part() {
    let mut harness = Harness::new();
    let early = [2, 0].map(|rank| harness.join(node(rank, 3, 1)));
    harness.wait(30 * SECOND);
    assert_eq!(harness.told(early[0]), "waiting");
    assert_eq!(harness.heard[&early[0]].awaited, ["node rank 1"]);
    let late = harness.join(node(1, 3, 1));
    for (stream, name) in [(early[0], "n2"), (early[1], "n0"), (late, "n1")] {
        let plan = harness.heard[&stream].verdict.clone().unwrap().plan.unwrap();
        assert_eq!(plan.nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>(), [name]);
    }
    assert_eq!(harness.heard.values().filter(|heard| heard.reports).count(), 1);
}

#[test]
fn the_earliest_deadline_closes_the_round_and_names_the_absent() {
    let mut harness = Harness::new();
    let patient = harness.join(Joining { nodes: Some("n[0-3]".into()), ..node(0, 4, 1) });
    harness.join(Joining { timeout: 5 * SECOND, ..node(2, 4, 1) });
    harness.wait(5 * SECOND - Duration::from_millis(1));
    assert_eq!(harness.told(patient), "waiting");
    harness.wait(Duration::from_millis(1));
    assert_eq!(harness.told(patient), "refused 1: n[1,3] did not join in time; 2 of 4 nodes did");
    assert_eq!(harness.stored[0].outcome.findings[0].code, Code::NodeMissing);
}

#[test]
fn a_latecomer_is_told_what_it_missed_and_may_open_the_rerun() {
    let mut harness = Harness::new();
    harness.join(node(0, 2, 1));
    harness.wait(100 * SECOND);
    let late = harness.join(node(1, 2, 1));
    let note = harness.heard[&late].note.clone().unwrap();
    assert_eq!(note, "round 1 of this job was refused before n1 joined");
    let again = harness.join(node(0, 2, 2));
    assert_eq!(harness.heard[&again].note, None);
    assert_eq!([harness.told(late), harness.told(again)], ["agreed 2", "agreed 2"]);
}

#[test]
fn a_place_dies_with_its_stream_and_takes_its_deadline_along() {
    let mut harness = Harness::new();
    let stays = harness.join(node(0, 3, 1));
    let vanishes = harness.join(Joining { timeout: SECOND, ..node(1, 3, 1) });
    harness.leave(vanishes);
    harness.join(node(2, 3, 1));
    harness.wait(10 * SECOND);
    assert_eq!(harness.told(stays), "waiting");
    harness.join(node(1, 3, 2));
    assert_eq!(harness.told(stays), "agreed 1");
}

#[test]
fn a_node_that_returns_on_a_new_stream_keeps_one_place() {
    let mut harness = Harness::new();
    let (old, new) = (harness.join(node(0, 2, 1)), harness.join(node(0, 2, 1)));
    assert_eq!(harness.heard[&old].end, Some(Err(EndCause::Replaced)));
    harness.leave(old);
    harness.join(node(1, 2, 1));
    assert_eq!([harness.told(old), harness.told(new)], ["waiting", "agreed 1"]);
}

#[test]
fn a_known_nonce_gets_its_verdict_again_after_a_rerun_and_a_restart() {
    let mut harness = Harness::new();
    let first = [0, 1].map(|rank| harness.join(node(rank, 2, 1)));
    let rerun = [0, 1].map(|rank| harness.join(node(rank, 2, 2)));
    assert_eq!(harness.told(rerun[0]), "agreed 2");
    harness.machine = Rendezvous::default();
    let again = harness.join(node(1, 2, 1));
    assert_eq!(harness.heard[&again].verdict, harness.heard[&first[1]].verdict);
    assert_eq!(harness.stored.len(), 2);
}

#[test]
fn a_node_that_was_cut_off_gets_its_rounds_refusal_and_no_round_of_its_own() {
    let mut harness = Harness::new();
    let (stays, cut) = (harness.join(node(0, 3, 1)), harness.join(node(1, 3, 1)));
    harness.leave(cut);
    harness.wait(60 * SECOND);
    let back = harness.join(Joining { round: Some(1), ..node(1, 3, 1) });
    assert_eq!(harness.told(back), harness.told(stays));
    assert!(harness.told(back).starts_with("refused 1: node ranks [1-2] did not join"));
}

#[test]
fn a_node_whose_place_was_taken_is_not_given_anothers_plan() {
    let mut harness = Harness::new();
    let cut = harness.join(node(0, 2, 1));
    harness.leave(cut);
    harness.join(node(0, 2, 2));
    harness.join(node(1, 2, 1));
    let back = harness.join(Joining { round: Some(1), ..node(0, 2, 1) });
    assert_eq!(harness.heard[&back].end, Some(Err(EndCause::Missed(1))));
}

#[test]
fn two_claims_on_one_place_are_refused_unless_one_ends_in_time() {
    for predecessor_ends in [false, true] {
        let mut harness = Harness::new();
        let predecessor = harness.join(node(0, 2, 1));
        harness.join(node(0, 2, 2));
        let other = harness.join(node(1, 2, 2));
        harness.wait(GRACE / 2);
        if predecessor_ends {
            harness.leave(predecessor);
        }
        harness.wait(GRACE / 2);
        let refusal = "refused 1: more than one process claims the same place, on n0";
        assert_eq!(harness.told(other), if predecessor_ends { "agreed 1" } else { refusal });
    }
}

#[test]
fn nodes_that_disagree_on_size_or_policy_are_refused() {
    let mut harness = Harness::new();
    let first = harness.join(node(0, 3, 1));
    harness.join(node(1, 4, 1));
    harness.join(node(2, 3, 1));
    harness.wait(GRACE);
    assert_eq!(harness.told(first), "refused 1: the nodes disagree on the job's size: see n1");

    let first = harness.join(node(0, 2, 2));
    harness.join(Joining { policy: Policy { min_rails: 8, ..Policy::default() }, ..node(1, 2, 2) });
    assert_eq!(
        harness.told(first),
        "refused 2: the nodes disagree on the job's policy: see n[0-1]"
    );
    let evidence = &harness.stored[1].outcome.findings[0].evidence;
    assert_eq!(evidence[0], "n1  --transport auto --min-rails 8 --probe auto");
}

#[test]
fn without_a_node_count_the_local_sizes_must_add_up() {
    let ranks = |rank, local, run| Joining {
        node_count: None,
        node_rank: None,
        world_size: Some(5),
        local_size: Some(local),
        ..node(rank, 9, run)
    };
    let mut harness = Harness::new();
    let first = harness.join(ranks(0, 2, 1));
    harness.join(ranks(1, 2, 1));
    harness.wait(SECOND);
    assert_eq!(harness.heard[&first].awaited, ["1 of the job's ranks"]);
    harness.join(ranks(2, 1, 1));
    assert_eq!(harness.told(first), "agreed 1");

    let first = harness.join(ranks(0, 4, 2));
    harness.join(ranks(1, 4, 2));
    harness.wait(GRACE);
    assert_eq!(harness.told(first), "refused 2: 8 ranks joined a job of 5, from n[0-1]");
}

#[test]
fn a_decision_is_void_if_a_node_leaves_before_it_is_made() {
    let mut harness = Harness::new();
    harness.stalled = true;
    let (stays, dies) = (harness.join(node(0, 2, 1)), harness.join(node(1, 2, 1)));
    harness.leave(dies);
    let successor = harness.join(node(1, 2, 2));
    assert_eq!(harness.undecided.len(), 2);
    harness.stalled = false;
    harness.run();
    assert_eq!(
        [stays, dies, successor].map(|stream| harness.told(stream)),
        ["agreed 1", "waiting", "agreed 1"]
    );
    assert_eq!(harness.stored.len(), 1);
}

#[test]
fn arrivals_during_a_commit_wait_for_it() {
    for is_stored in [true, false] {
        let mut harness = Harness::new();
        harness.stalled = true;
        let [first, cut] = [0, 1].map(|rank| harness.join(node(rank, 2, 1)));
        let decision = harness.undecided.remove(0);
        assert!(harness.machine.close(&key(), decision.ticket));
        harness.leave(cut);
        let (back, rerun) = (harness.join(node(1, 2, 1)), harness.join(node(0, 2, 2)));
        assert_eq!(harness.told(back), "waiting");
        let full = EndCause::Store(StoreError::Broken("full".into()));
        match is_stored {
            true => harness.commit(&decision),
            false => harness.machine.committed(&key(), Err(full.clone()), harness.now),
        }
        harness.run();
        if is_stored {
            assert_eq!([first, back].map(|stream| harness.told(stream)), ["agreed 1", "agreed 1"]);
            assert_eq!(harness.heard[&rerun].round, Some(2));
        } else {
            for stream in [first, back, rerun] {
                assert_eq!(harness.told(stream), "waiting");
                assert_eq!(harness.heard[&stream].end, Some(Err(full.clone())));
            }
        }
    }
}

#[test]
fn two_users_jobs_of_one_id_never_meet() {
    let mut harness = Harness::new();
    let ada = harness.join(node(0, 2, 1));
    let bob = harness.join_job(&JobKey { principal: "bob".into(), ..key() }, node(1, 2, 1));
    assert_eq!([harness.told(ada), harness.told(bob)], ["waiting", "waiting"]);
}

#[test]
fn a_node_may_wait_for_all_to_acknowledge() {
    let mut harness = Harness::new();
    let [host, quick, slow] = [0, 1, 2].map(|rank| harness.join(node(rank, 3, 1)));
    harness.acknowledge(host, true);
    harness.acknowledge(quick, false);
    assert_eq!((&harness.heard[&host].end, &harness.heard[&quick].end), (&None, &Some(Ok(()))));
    assert!(!harness.heard[&host].is_confirmed);
    harness.acknowledge(slow, false);
    assert_eq!(
        (&harness.heard[&host].end, harness.heard[&host].is_confirmed),
        (&Some(Ok(())), true)
    );
}

#[test]
fn a_late_acknowledgement_confirms_the_verdict_to_nobody() {
    let mut harness = Harness::new();
    let [quick, slow] = [0, 1].map(|rank| harness.join(node(rank, 2, 1)));
    harness.acknowledge(quick, true);
    harness.wait(TIME_TO_ACKNOWLEDGE + Duration::from_millis(1));
    harness.acknowledge(slow, true);
    assert!(harness.heard.values().all(|heard| heard.end == Some(Ok(())) && !heard.is_confirmed));
}

#[test]
fn an_embedded_rendezvous_leaves_a_rerun_to_its_successor() {
    let mut harness = Harness { machine: Rendezvous::for_one_round(), ..Harness::new() };
    harness.join(node(0, 1, 1));
    let rerun = harness.join(node(0, 1, 2));
    assert_eq!(harness.heard[&rerun].end, Some(Err(EndCause::Finished)));
}

#[test]
fn progress_is_sent_once_a_second_however_many_join() {
    let mut harness = Harness::new();
    let first = harness.join(node(0, 250, 1));
    for rank in 1..200 {
        harness.join(node(rank, 250, 1));
        harness.wait(SECOND / 100);
    }
    harness.wait(20 * SECOND);
    assert_eq!(harness.heard[&first].awaited, ["node ranks [101-249]", "node ranks [200-249]"]);
}

#[test]
fn past_the_limit_new_jobs_are_refused_and_finished_ones_take_no_memory() {
    let mut harness = Harness::new();
    let joining = node(0, 2, 1);
    for job in 0..WAITING_JOBS {
        let (principal, job) = (format!("user{job}").into(), job.to_string().into());
        harness.join_job(&JobKey { principal, job, ..key() }, joining.clone());
    }
    let refused = harness.join(joining);
    assert_eq!(harness.heard[&refused].end, Some(Err(EndCause::TooManyJobs)));
    harness.wait(60 * SECOND + KEPT_IDLE);
    let Rendezvous { jobs, waiting_jobs, timers, .. } = &harness.machine;
    assert_eq!((jobs.len(), waiting_jobs.total(), timers.len()), (0, 0, 0));
}

#[test]
fn one_user_cannot_take_every_place_for_a_waiting_job() {
    let (mut harness, joining) = (Harness::new(), node(0, 2, 1));
    let mut join = |principal: &str, job: usize| {
        let key = JobKey { principal: principal.into(), job: job.to_string().into(), ..key() };
        let stream = harness.join_job(&key, joining.clone());
        harness.heard.get(&stream).and_then(|heard| heard.end.clone())
    };
    let refused = (0..WAITING_JOBS).find_map(|job| Some((job, join("ada", job)?)));
    assert_eq!(refused, Some((WAITING_JOBS / 8 * 7, Err(EndCause::TooManyOwnJobs))));
    assert_eq!(join("bob", 0), None);
}

/// Of a job of 2 to 4 nodes, whose head is n0.
fn elastic(number: u32) -> Joining {
    Joining { node_rank: None, most_nodes: Some(4), is_head: number == 0, ..node(number, 2, 1) }
}

#[test]
fn an_elastic_job_agrees_when_full_or_after_a_last_call_but_never_without_its_head() {
    let mut harness = Harness::new();
    let streams = [1, 2, 3, 4, 5].map(|number| harness.join(elastic(number)));
    harness.wait(LAST_CALL * 2);
    assert_eq!(harness.heard[&streams[0]].awaited, ["the job's first node"]);
    harness.join(elastic(0));
    assert_eq!(streams.map(|stream| harness.told(stream)), ["agreed 1"; 5]);

    let mut harness = Harness::new();
    let [head, _] = [0, 1].map(|number| harness.join(elastic(number)));
    harness.wait(LAST_CALL - Duration::from_millis(1));
    assert_eq!(harness.told(head), "waiting");
    harness.wait(Duration::from_millis(1));
    assert_eq!(harness.told(head), "agreed 1");
}

#[test]
fn latecomers_of_an_elastic_job_become_a_new_job_only_once_their_peers_have_ended() {
    let mut harness = Harness::new();
    let streams = [0, 1].map(|number| harness.join(elastic(number)));
    harness.machine.set_late(&key(), streams[0], true, harness.now);
    harness.wait(LAST_CALL * 2);
    assert_eq!(harness.told(streams[1]), "waiting");
    harness.machine.set_late(&key(), streams[0], false, harness.now);
    harness.wait(LAST_CALL);
    assert_eq!(harness.told(streams[1]), "agreed 1");
    assert!(!harness.machine.withdraw(&key(), streams[0], elastic(0).nonce, harness.now));
}

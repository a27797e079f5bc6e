//! One round among hosts that are reached by ssh. Its coordinator runs in this process.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    time::Duration,
};

use anyhow::anyhow;
use futures_util::future::join_all;
use railcheck_api::{history::PastRound, protocol::new_nonce};
use railcheck_coordinator::Embedded;
use railcheck_model::{Text, hostlist};
use rustix::process::Signal;
use tokio::{sync::mpsc, time::timeout};

use super::{
    SshArgs,
    frames::Message,
    hosts::Host,
    install::Installer,
    lines::Output,
    login::{Logins, Reached},
    session::{Event, Recipients, Session},
    waiting::Waiting,
    workplace::Workplace,
};
use crate::{
    exit::{Exit, Failure},
    job::{launched::Place, progress::Progress},
    output,
    policy::LivePolicyArgs,
};

const OUTPUTS_QUEUED: usize = 64;
/// For hosts where no command has started.
const TIME_TO_CLOSE: Duration = Duration::from_secs(3);

pub(crate) struct Request<'a> {
    /// The first is the head.
    pub(crate) hosts: &'a [Host],
    pub(crate) ssh: &'a SshArgs,
    /// Whose libraries are looked for. Empty if it is not known.
    pub(crate) command: &'a [OsString],
    pub(crate) workplace: Workplace,
    pub(crate) policy: &'a LivePolicyArgs,
    /// For the verdict, once the hosts are reached.
    pub(crate) timeout: Duration,
}

pub(super) struct Round {
    job: Text,
    coordinator: Embedded,
    /// In the order of the hosts. One that has ended is taken out.
    pub(super) sessions: Vec<Session>,
    /// Each with the cause.
    unreached: Vec<(Text, String)>,
    pub(super) events: mpsc::UnboundedReceiver<(Text, Event)>,
}

impl Round {
    /// Also gives what the hosts will print, and a way to add to it.
    pub(super) async fn connect(
        request: &Request<'_>,
    ) -> Result<(Self, mpsc::Sender<Output>, mpsc::Receiver<Output>), Failure> {
        request.policy.choices.policy()?;
        railcheck_coordinator::raise_descriptor_limit();
        let job = Text::from(format!("ssh-{:08x}", new_nonce()? as u32));
        let coordinator = Embedded::new(job.clone()).await;
        let ((output, outputs), (tell, events)) =
            (mpsc::channel(OUTPUTS_QUEUED), mpsc::unbounded_channel());
        let recipients =
            Recipients { coordinator: coordinator.clone(), output: output.clone(), events: tell };
        let mut round =
            Self { job, coordinator, sessions: Vec::new(), unreached: Vec::new(), events };
        for (host, opened) in request.hosts.iter().zip(open_all(request, recipients).await) {
            match opened {
                Ok(session) => round.sessions.push(session),
                Err(cause) => round.unreached.push((host.name.clone(), format!("{cause:#}"))),
            }
        }
        round.check_hosts()?;
        Ok((round, output, outputs))
    }

    fn check_hosts(&self) -> Result<(), Failure> {
        if self.sessions.is_empty() {
            let causes = by_text(self.unreached.iter().map(|(host, cause)| (host, cause.clone())));
            return Err(Failure::no_verdict(anyhow!("no host was reached{}", listed(causes))));
        }
        let mut machines = HashMap::new();
        for Session { host, prepared, .. } in &self.sessions {
            if let Some(first) = prepared.machine.as_ref().and_then(|id| machines.insert(id, host))
            {
                let cause = anyhow!("{first} and {host} are the same machine; name it once");
                return Err(Failure::bad_input(cause));
            }
        }
        let sessions = self.sessions.iter();
        let obstacles = sessions.clone().filter_map(|session| {
            session.prepared.obstacle.clone().map(|obstacle| (&session.host, obstacle))
        });
        let obstacles = by_text(obstacles);
        if !obstacles.is_empty() {
            return Err(Failure::bad_input(anyhow!("cannot start{}", listed(obstacles))));
        }
        let own =
            sessions.map(|session| (&session.host, session.prepared.own_variables.join(", ")));
        for (hosts, names) in by_text(own.filter(|(_, names)| !names.is_empty())) {
            output::note(&format!(
                "a login on {hosts} sets its own {names}, which stays; `launch --env NAME` \
                 replaces it"
            ));
        }
        Ok(())
    }

    /// With `starts`, an agreed verdict starts the command on every host.
    pub(super) async fn decide(
        &mut self,
        request: &Request<'_>,
        starts: bool,
        outputs: &mut mpsc::Receiver<Output>,
    ) -> Result<PastRound, Failure> {
        let names = self.sessions.iter().map(|session| session.host.as_str());
        let nodes = Text::from(hostlist::fold(names));
        for (rank, session) in (0..).zip(&self.sessions) {
            session.send(Message::Join(Box::new(Place {
                job: self.job.clone(),
                node: session.host.clone(),
                nodes: nodes.clone(),
                rank,
                count: self.sessions.len() as u32,
                head: self.sessions[0].host.clone(),
                port: self.sessions[0].prepared.port,
                policy: request.policy.clone(),
                timeout: request.timeout,
                command: request.command.into(),
                starts: starts && self.unreached.is_empty(),
            })));
        }
        let progress = Progress::new();
        progress.wait_for("the hosts' inventories and probes");
        let waiting = async {
            tokio::select! {
                biased;
                round = self.coordinator.round() => Ok(round),
                Some(event) = self.events.recv() => Err(event),
                never = self.coordinator.follow(|now| progress.tell(railcheck_agent::Event::Measuring(now))) => match never {},
            }
        };
        let mut round = match progress.during(timeout(request.timeout, waiting)).await {
            Ok(Ok(round)) => round.map_err(|status| Failure::no_verdict(anyhow!("{status}")))?,
            Ok(Err((host, event))) => return Err(self.left_early(host, event, outputs).await),
            Err(_) => {
                let cause = anyhow!("the hosts did not answer in time; raise --timeout");
                return Err(Failure::no_verdict(cause));
            }
        };
        // A round makes no demands of a single node, and a check does.
        if let ([only], false) = (&round.inventories[..], starts && self.unreached.is_empty()) {
            let decision = railcheck_planner::plan(&[only], &request.policy.choices.policy()?);
            round.outcome = railcheck_report::outcome(decision);
        }
        let outcome = railcheck_coordinator::refuse_unreached(round.outcome, &self.unreached);
        Ok(PastRound {
            outcome: railcheck_model::Outcome { job: None, round: None, ..outcome },
            ..round
        })
    }

    async fn left_early(
        &mut self,
        host: Text,
        event: Event,
        outputs: &mut mpsc::Receiver<Output>,
    ) -> Failure {
        let code = match event {
            Event::Exited(code) => code,
            Event::Lost(cause) => {
                return Failure::no_verdict(anyhow!("lost the connection to {host}: {cause}"));
            }
            Event::Closed(_) => {
                return Failure::no_verdict(anyhow!("railcheck was stopped on {host}"));
            }
        };
        self.close().await;
        let mut said = Vec::new();
        while let Ok(Output::Host(speaker, _, bytes)) = outputs.try_recv() {
            said.extend(bytes.into_iter().filter(|_| speaker == host));
        }
        let said = String::from_utf8_lossy(&said);
        let cause = match said.trim().trim_start_matches("railcheck: ") {
            "" => anyhow!("railcheck ended on {host} with exit code {code}"),
            said => anyhow!("on {host}: {}", said.trim_start_matches("no verdict: ")),
        };
        if code == Exit::BadInput as u8 {
            Failure::bad_input(cause)
        } else {
            Failure::no_verdict(cause)
        }
    }

    pub(super) fn stop(&self, signal: Signal) {
        self.sessions.iter().for_each(|session| session.send(Message::Stop(signal.as_raw())));
    }

    /// The next thing that happens on a host, until all sessions have ended. Safe to cancel.
    pub(super) async fn next_event(&mut self) -> Option<(Text, Event)> {
        if self.sessions.is_empty() {
            return None;
        }
        let (host, event) = self.events.recv().await?;
        if !matches!(event, Event::Exited(_)) {
            self.sessions.retain(|session| session.host != host);
        }
        Some((host, event))
    }

    /// Ends a round that has started no command.
    pub(super) async fn close(&mut self) {
        self.stop(Signal::KILL);
        let _ = timeout(TIME_TO_CLOSE, async { while self.next_event().await.is_some() {} }).await;
    }
}

async fn open_all(request: &Request<'_>, recipients: Recipients) -> Vec<anyhow::Result<Session>> {
    let SshArgs { connect_timeout, max_silence, .. } = *request.ssh;
    let waiting = Waiting::for_all(request.hosts);
    let logins = Logins::new(request.ssh, &waiting);
    let installer = Installer::new(connect_timeout, max_silence);
    let open = async |host: &Host| {
        let connection = match logins.reach(host).await? {
            Reached::ThisMachine(connection) => connection,
            Reached::Shell(mut connection) => {
                installer.start(&mut connection, || waiting.copies_to(&host.name)).await?;
                connection
            }
        };
        let (name, workplace) = (host.name.clone(), request.workplace.clone());
        Session::open(name, connection, workplace, max_silence, recipients.clone()).await
    };
    let all = join_all(request.hosts.iter().map(async |host| {
        let opened = open(host).await;
        waiting.is_done_with(&host.name);
        opened
    }));
    // The binary is read and hashed while the logins are under way.
    waiting.progress.during(async { tokio::join!(all, installer.binary()).0 }).await
}

/// Each text, after the list of the hosts that share it.
fn by_text<'a>(texts: impl Iterator<Item = (&'a Text, String)>) -> Vec<(String, String)> {
    let mut groups = BTreeMap::<String, Vec<&str>>::new();
    texts.for_each(|(host, text)| groups.entry(text).or_default().push(host));
    let mut groups: Vec<_> =
        groups.into_iter().map(|(text, hosts)| (hostlist::brief(hosts), text)).collect();
    groups.sort_by(|(a, _), (b, _)| hostlist::compare(a, b));
    groups
}

fn listed(groups: Vec<(String, String)>) -> String {
    groups.iter().map(|(hosts, text)| format!("\n  {hosts}: {text}")).collect()
}

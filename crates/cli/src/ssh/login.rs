//! Logs in to a host with the system's ssh.

use std::{
    fs::File,
    io::{self, IsTerminal},
    net::UdpSocket,
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use railcheck_api::protocol::new_nonce;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
    sync::{Mutex, Semaphore, watch},
    time::{sleep, timeout},
};

use super::{SshArgs, hosts::Host, remote, waiting::Waiting};
use crate::{job::this_node, signals};

const LOGINS_AT_ONCE: usize = 64;
/// A jump host's sshd drops some logins when more than ten begin at once.
const PAUSES_BEFORE_RETRIES: [Duration; 4] = [
    Duration::from_millis(250),
    Duration::from_millis(500),
    Duration::from_secs(1),
    Duration::from_secs(2),
];
const TIME_TO_ANSWER_A_PROMPT: Duration = Duration::from_secs(300);
/// A master connection that ssh leaves running may keep its stderr open.
const TIME_TO_EXIT: Duration = Duration::from_millis(500);
const STDERR_KEPT: usize = 4096;
const LONGEST_LINE: u64 = 1 << 16;
/// Settings in the user's config that suit a login by hand, and would break this one.
const OVERRULED: [&str; 3] = ["-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes"];
/// What ssh adds after it has named the cause.
const AFTERWORDS: [&str; 4] =
    ["kex_exchange_identification", "by UNKNOWN", "stdio forwarding failed", "Disconnected from"];

/// To a shell on a host, and later to railcheck there.
pub(super) struct Connection {
    pub(super) input: ChildStdin,
    pub(super) output: BufReader<ChildStdout>,
    pub(super) process: Process,
    /// Tells the launcher's lines from whatever the login prints.
    pub(super) mark: String,
}

/// ssh, which ends when this is dropped.
pub(super) struct Process {
    child: Child,
    /// The end of it.
    stderr: watch::Receiver<Vec<u8>>,
}

impl Connection {
    fn open(mut command: Command, mark: String) -> Result<Self> {
        let program = command.as_std().get_program().to_owned();
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child =
            command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((input, output), mut errors) = pipes.context("ssh has no pipes")?;
        let (tail, stderr) = watch::channel(Vec::new());
        tokio::spawn(async move {
            let mut bytes = vec![0; STDERR_KEPT];
            while let Ok(count @ 1..) = errors.read(&mut bytes).await {
                tail.send_modify(|tail| {
                    tail.extend(&bytes[..count]);
                    tail.drain(..tail.len().saturating_sub(STDERR_KEPT));
                });
            }
        });
        Ok(Self { input, output: BufReader::new(output), process: Process { child, stderr }, mark })
    }

    /// What follows the mark, on the next line that has it.
    pub(super) async fn next_marked_line(&mut self) -> Result<String> {
        let mut last_other = None;
        loop {
            let mut bytes = Vec::new();
            if (&mut self.output).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await? == 0 {
                let cause = self.process.last_words().await;
                // That is where `nologin` speaks.
                let on_stdout = last_other.filter(|_| self.process.stderr().trim().is_empty());
                return Err(on_stdout.map_or(cause, anyhow::Error::msg));
            }
            let line = String::from_utf8_lossy(&bytes);
            match line.split_once(&self.mark) {
                Some((_, said)) => return Ok(said.trim().into()),
                None if line.trim().is_empty() => {}
                None => last_other = Some(line.trim().to_owned()),
            }
        }
    }
}

impl Process {
    fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.borrow()).into()
    }

    /// Keeps a banner from being taken for the cause of a later failure.
    pub(super) fn forget_stderr(&mut self) {
        self.stderr.mark_unchanged();
    }

    pub(super) async fn wait(&mut self) -> Option<std::process::ExitStatus> {
        timeout(TIME_TO_EXIT, self.child.wait()).await.ok()?.ok()
    }

    /// Why it has ended.
    pub(super) async fn last_words(&mut self) -> anyhow::Error {
        let mut more = self.stderr.clone();
        let _ = timeout(TIME_TO_EXIT, async { while more.changed().await.is_ok() {} }).await;
        let is_news = self.stderr.borrow().has_changed();
        let stderr = if is_news { self.stderr() } else { String::new() };
        let mut lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).rev();
        let cause = lines.clone().find(|line| !AFTERWORDS.iter().any(|word| line.contains(word)));
        match (cause.or(lines.next()), self.wait().await) {
            (Some(line), _) => anyhow!("{line}"),
            (None, Some(status)) => anyhow!("ssh ended ({status})"),
            (None, None) => anyhow!("the session ended"),
        }
    }
}

impl Drop for Process {
    /// Not SIGKILL, since ssh at a prompt has the terminal's echo to restore.
    fn drop(&mut self) {
        if let Some(pid) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    }
}

pub(super) enum Reached {
    Shell(Connection),
    /// ssh did not let this machine in to itself, so railcheck serves without it.
    ThisMachine(Connection),
}

pub(super) struct Logins<'a> {
    args: &'a SshArgs,
    waiting: &'a Waiting,
    turns: Semaphore,
    terminal: Mutex<()>,
}

struct Refusal {
    cause: anyhow::Error,
    stderr: String,
}

impl Refusal {
    fn is_for_crowding(&self) -> bool {
        self.stderr.contains("exchange_identification") && !self.stderr.contains("open failed")
    }

    fn may_yield_to_a_prompt(&self) -> bool {
        let signs = ["Permission denied", "Host key verification failed"];
        signs.iter().any(|sign| self.stderr.contains(sign))
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(cause: anyhow::Error) -> Self {
        Self { cause, stderr: String::new() }
    }
}

impl<'a> Logins<'a> {
    pub(super) fn new(args: &'a SshArgs, waiting: &'a Waiting) -> Self {
        Self { args, waiting, turns: Semaphore::new(LOGINS_AT_ONCE), terminal: Mutex::new(()) }
    }

    /// All hosts are tried at once with no prompts, and those that need one then take turns.
    pub(super) async fn reach(&self, host: &Host) -> Result<Reached> {
        let refusal = match self.without_prompts(host).await {
            Ok(connection) => return Ok(Reached::Shell(connection)),
            Err(refusal) => refusal,
        };
        if self.is_this_machine(host).await == Some(true) {
            let mut command = Command::from(remote::serve_command(self.args.max_silence));
            signals::end_with_this_process(command.as_std_mut(), false);
            return Connection::open(command, String::new()).map(Reached::ThisMachine);
        }
        let has_terminal = io::stderr().is_terminal() && File::open("/dev/tty").is_ok();
        let has_askpass = std::env::var_os("SSH_ASKPASS").is_some();
        if !(refusal.may_yield_to_a_prompt() && (has_terminal || has_askpass)) {
            return Err(refusal.cause);
        }
        let _turn = self.terminal.lock().await;
        let _quiet = self.waiting.hide();
        self.attempt(host, true).await.map(Reached::Shell).map_err(|refusal| refusal.cause)
    }

    async fn without_prompts(&self, host: &Host) -> Result<Connection, Refusal> {
        let _turn = self.turns.acquire().await;
        for pause in PAUSES_BEFORE_RETRIES {
            match self.attempt(host, false).await {
                Err(refusal) if refusal.is_for_crowding() => {
                    sleep(pause.mul_f64(0.5 + fastrand::f64())).await;
                }
                result => return result,
            }
        }
        self.attempt(host, false).await
    }

    async fn attempt(&self, host: &Host, may_prompt: bool) -> Result<Connection, Refusal> {
        let mark = format!("railcheck-{:x}", new_nonce().context("no randomness")?);
        let mut command = self.ssh(host, if may_prompt { &[] } else { &["-oBatchMode=yes"] });
        // These words mean the same to sh, csh and fish. All else goes through stdin.
        command.arg(format!("echo {mark}; exec /bin/sh"));
        if !may_prompt {
            // The ssh of a ProxyJump does not inherit BatchMode.
            command.env("SSH_ASKPASS_REQUIRE", "never");
        }
        signals::end_with_this_process(command.as_std_mut(), may_prompt);
        let mut connection = Connection::open(command, mark)?;
        let patience = if may_prompt { TIME_TO_ANSWER_A_PROMPT } else { self.args.connect_timeout };
        match timeout(patience, connection.next_marked_line()).await {
            Ok(Ok(_)) => Ok(connection),
            Ok(Err(cause)) => Err(Refusal { cause, stderr: connection.process.stderr() }),
            Err(_) => Err(anyhow!(
                "no login in {} (--connect-timeout)",
                humantime::format_duration(patience)
            )
            .into()),
        }
    }

    fn ssh(&self, host: &Host, options: &[&str]) -> Command {
        let words = &self.args.ssh_command.0;
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).args(OVERRULED).args(options);
        command.args(host.user.iter().flat_map(|user| ["-l", user]));
        command.args(host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        command.arg(host.name.as_str());
        command
    }

    /// Another port, user or proxy may lead to a container, a tunnel or another account.
    async fn is_this_machine(&self, host: &Host) -> Option<bool> {
        let mut command = self.ssh(host, &["-G"]);
        let asking = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let config = timeout(self.args.connect_timeout, asking).await.ok()?.ok()?.stdout;
        let config = String::from_utf8_lossy(&config);
        let setting =
            |key: &str| config.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' '));
        let is_direct = setting("port")? == "22"
            && setting("user")? == this_node::user()
            && setting("proxyjump").or(setting("proxycommand")).is_none();
        let name = setting("hostname").filter(|_| is_direct)?;
        let addresses = this_node::resolve(name).await;
        Some(addresses.into_iter().any(|address| UdpSocket::bind((address, 0)).is_ok()))
    }
}

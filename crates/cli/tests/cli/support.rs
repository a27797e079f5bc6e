use std::{
    fs::{self, File},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

/// Node `index` has its Ethernet under a name of its own, and InfiniBand if asked for.
pub(crate) fn inventory(index: u32, infiniband: bool) -> Value {
    let address = format!("10.0.{}.{}/16", index / 250, index % 250 + 1);
    let port = json!({"port": 1, "link": "infiniband", "state": "active", "rate_gbps": 400,
        "mtu": 4096, "lid": index + 2, "sm_lid": 1, "pkeys": [{"index": 0, "key": "0xffff"}],
        "gids": [{"index": 0, "gid": format!("fe80::1:{index:x}"), "type": "ib"}]});
    let rdma = if infiniband { json!([{"name": "mlx5_0", "ports": [port]}]) } else { json!([]) };
    json!({"format": 1, "node": format!("n{index}"), "rdma": rdma, "interfaces": [
        {"name": format!("eth{index}"), "kind": "ethernet", "up": true, "mtu": 1500,
         "speed_mbps": 10000, "addresses": [address]}]})
}

pub(crate) fn wait_until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        sleep(Duration::from_millis(10));
    }
}

/// A folder that holds `n0.json` to `n3.json` and an empty config file, and in which commands run.
pub(crate) struct Site {
    folder: TempDir,
    processes: AtomicU32,
}

impl Site {
    pub(crate) fn new() -> Self {
        let site = Self { folder: TempDir::new().unwrap(), processes: 0.into() };
        (0..4).for_each(|n| site.write(&format!("n{n}.json"), inventory(n, false).to_string()));
        site.write("config.toml", "");
        site
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// An id that no other test uses, since it picks the rendezvous port.
    pub(crate) fn job(&self) -> String {
        self.folder.path().file_name().unwrap().to_str().unwrap().into()
    }

    /// `line` is a shell command in which `railcheck` comes first, after any variables.
    pub(crate) fn start(&self, line: &str) -> Process {
        let number = self.processes.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] = ["out", "err"].map(|kind| self.path(&format!("{number}.{kind}")));
        let binary = PathBuf::from(env!("CARGO_BIN_EXE_railcheck"));
        let child = Command::new("sh")
            .args(["-c", &format!("exec env {line}")])
            .env_clear()
            .env("PATH", format!("{}:/usr/bin:/bin", binary.parent().unwrap().display()))
            .env("RAILCHECK_CONFIG", self.path("config.toml"))
            .current_dir(self.folder.path())
            .stdin(Stdio::null())
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn();
        Process { child: child.unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn run(&self, line: &str, code: i32) -> Process {
        self.start(line).expect(code)
    }

    /// A coordinator on a free port, and its address.
    pub(crate) fn coordinator(&self, flags: &str) -> (Process, String) {
        let line = format!("railcheck coordinator --listen 127.0.0.1:0 --state-dir state {flags}");
        let process = self.start(&line);
        let address = process.wait_for("listening on ");
        (process, address)
    }
}

pub(crate) struct Process {
    pub(crate) child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

impl Process {
    pub(crate) fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout()).unwrap()
    }

    /// The rest of the first whole line on stderr that holds `text`.
    pub(crate) fn wait_for(&self, text: &str) -> String {
        wait_until(text, || Some(self.stderr().split_once(text)?.1.split_once('\n')?.0.into()))
    }

    #[track_caller]
    pub(crate) fn expect(mut self, code: i32) -> Self {
        let status = wait_until("an exit", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{}{}", self.stdout(), self.stderr());
        self
    }

    #[track_caller]
    pub(crate) fn said(self, text: &str) -> Self {
        assert!(self.stderr().contains(text), "no {text:?} in: {}", self.stderr());
        self
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

//! What `kubectl describe pod` shows of a container that railcheck ended.

use std::{env, fs::File, io::Write};

/// The kubelet mounts it into every container.
const PATH: &str = "/dev/termination-log";
/// Of more, the kubelet would keep the end, and the cause comes first.
const MOST_BYTES: usize = 4096;

pub(crate) fn leave_message(styled: &str) {
    if env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
        return;
    }
    let text = anstream::adapter::strip_str(styled).to_string();
    if let Ok(mut file) = File::options().write(true).truncate(true).open(PATH) {
        let _ = file.write_all(&text.as_bytes()[..text.floor_char_boundary(MOST_BYTES)]);
    }
}

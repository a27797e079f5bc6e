//! A reliable connection that trades a fixed series of messages, and may then be loaded with writes.

use std::{ffi::CStr, mem, net::Ipv6Addr, ptr, sync::Arc, time::Duration};

use rdma_sys::{
    ibv_access_flags as Access, ibv_ah_attr, ibv_cq, ibv_gid, ibv_global_route, ibv_poll_cq,
    ibv_post_recv, ibv_post_send, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_init_attr,
    ibv_qp_state, ibv_qp_type, ibv_recv_wr, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wc,
    ibv_wc_status, ibv_wr_opcode,
};

use crate::{
    Domain, Error,
    resources::{Memory, Owned},
    succeeded,
};

/// The most that the protocol allows.
const RETRIES: u8 = 7;
/// The size of each write, which is perftest's too.
pub const WRITE_BYTES: usize = 64 * 1024;
/// How many writes may be on their way at once.
pub const WRITES_QUEUED: u32 = 64;
/// The work request id of every write.
const WRITE: u64 = u64::MAX;

/// The way to the other end.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Path {
    pub queue_pair: u32,
    pub sequence: u32,
    /// 0 on RoCE.
    pub lid: u16,
    /// This end's GID index and the other end's GID, where packets carry a global header.
    pub global: Option<(u8, Ipv6Addr)>,
    /// A power of two, 256 to 4096.
    pub mtu: u32,
    pub traffic_class: u8,
    pub service_level: u8,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Completion {
    /// The other end acknowledged the message of this number.
    Sent(usize),
    Received(usize, Vec<u8>),
    /// The other end acknowledged a write.
    Written,
    /// Every retry went unanswered. The queue pair is dead.
    Unacknowledged,
    /// The queue pair is dead for this reason.
    Failed(String),
}

pub struct QueuePair {
    // Fields drop in this order.
    queue_pair: Owned<ibv_qp>,
    completions: Owned<ibv_cq>,
    /// A peer reaches it only through the receives that were posted for it.
    memory: Memory,
    /// Writes come from it and go to it. Nothing reads it.
    scratch: Option<Memory>,
    domain: Arc<Domain>,
    port: u8,
    /// The start and length of each message to be sent, and then of each to be received. A place
    /// in this list is a work request's id.
    parts: Vec<(usize, usize)>,
}

impl QueuePair {
    /// Makes a queue pair that can send `messages`, and receive as many of the same sizes.
    /// `with_writes`, it can write and be written to as well, if the memory for that can be locked.
    pub fn new(
        domain: Arc<Domain>,
        port: u8,
        pkey_index: u16,
        messages: &[Vec<u8>],
        with_writes: bool,
    ) -> Result<Self, Error> {
        let mut bytes = messages.concat();
        bytes.resize(2 * bytes.len(), 0);
        let parts = messages.iter().chain(messages).scan(0, |next, message| {
            Some((mem::replace(next, *next + message.len()), message.len()))
        });
        let (own, peers) = (Access::IBV_ACCESS_LOCAL_WRITE, Access::IBV_ACCESS_REMOTE_WRITE);
        let depth = messages.len() as u32 + if with_writes { WRITES_QUEUED } else { 0 };
        // SAFETY: the domain is stored beside these, and dropped after them.
        let (memory, (queue_pair, completions), scratch) = unsafe {
            let scratch = || Memory::register(&domain, vec![0; WRITE_BYTES], own | peers).ok();
            (
                Memory::register(&domain, bytes, own)?,
                create(&domain, depth)?,
                with_writes.then(scratch).flatten(),
            )
        };
        let this =
            Self { queue_pair, completions, memory, scratch, domain, port, parts: parts.collect() };
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        this.move_to(ibv_qp_state::IBV_QPS_INIT, mask, |attributes| {
            attributes.pkey_index = pkey_index;
            attributes.port_num = port;
            attributes.qp_access_flags = if this.scratch.is_some() { peers.0 } else { 0 };
        })?;
        (messages.len()..this.parts.len()).try_for_each(|part| this.receive_into(part))?;
        Ok(this)
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live.
        unsafe { (*self.queue_pair.pointer).qp_num }
    }

    /// Makes it ready to receive. On RoCE the kernel looks for the next hop, for up to a second.
    pub fn connect(&mut self, path: &Path) -> Result<(), Error> {
        let mask = Mask::IBV_QP_AV
            | Mask::IBV_QP_PATH_MTU
            | Mask::IBV_QP_DEST_QPN
            | Mask::IBV_QP_RQ_PSN
            | Mask::IBV_QP_MAX_DEST_RD_ATOMIC
            | Mask::IBV_QP_MIN_RNR_TIMER;
        self.move_to(ibv_qp_state::IBV_QPS_RTR, mask, |attributes| {
            attributes.ah_attr = address(self.port, path);
            attributes.path_mtu = path.mtu.clamp(256, 4096).ilog2() - 7;
            attributes.dest_qp_num = path.queue_pair;
            attributes.rq_psn = path.sequence;
            attributes.max_dest_rd_atomic = 1;
            attributes.min_rnr_timer = 12;
        })
    }

    /// Makes it ready to send, with retries spread so that they last for `patience` at least.
    pub fn start(&mut self, sequence: u32, patience: Duration) -> Result<(), Error> {
        let mask = Mask::IBV_QP_SQ_PSN
            | Mask::IBV_QP_TIMEOUT
            | Mask::IBV_QP_RETRY_CNT
            | Mask::IBV_QP_RNR_RETRY
            | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
        self.move_to(ibv_qp_state::IBV_QPS_RTS, mask, |attributes| {
            attributes.sq_psn = sequence;
            attributes.timeout = timeout_exponent(patience / (u32::from(RETRIES) + 1));
            attributes.retry_cnt = RETRIES;
            attributes.rnr_retry = RETRIES;
            attributes.max_rd_atomic = 1;
        })
    }

    /// Sends the message of this number.
    pub fn send(&mut self, message: usize) -> Result<(), Error> {
        let (start, length) = self.parts[..self.parts.len() / 2][message];
        let element = self.memory.element(start, length);
        self.post(message as u64, element, ibv_wr_opcode::IBV_WR_SEND, (0, 0))
    }

    /// The address and key to which the other end may write.
    pub fn scratch(&self) -> Option<(u64, u32)> {
        self.scratch.as_ref().map(Memory::for_peer)
    }

    /// Writes [`WRITE_BYTES`] to the other end's [`Self::scratch`].
    pub fn write(&mut self, target: (u64, u32)) -> Result<(), Error> {
        let element = self.scratch.as_ref().ok_or(Error::NoScratch)?.element(0, WRITE_BYTES);
        self.post(WRITE, element, ibv_wr_opcode::IBV_WR_RDMA_WRITE, target)
    }

    fn post(
        &mut self,
        id: u64,
        mut element: ibv_sge,
        opcode: ibv_wr_opcode::Type,
        (address, key): (u64, u32),
    ) -> Result<(), Error> {
        // SAFETY: zero is valid for every field. The request is copied during the call, and the
        // memory that it names outlives the queue pair.
        let status = unsafe {
            let mut request = ibv_send_wr {
                wr_id: id,
                sg_list: &mut element,
                num_sge: 1,
                opcode,
                send_flags: ibv_send_flags::IBV_SEND_SIGNALED.0,
                ..mem::zeroed()
            };
            request.wr.rdma.remote_addr = address;
            request.wr.rdma.rkey = key;
            ibv_post_send(self.queue_pair.pointer, &mut request, &mut ptr::null_mut())
        };
        succeeded("ibv_post_send", status)
    }

    /// The next thing that has happened, without waiting.
    pub fn poll(&mut self) -> Option<Completion> {
        // SAFETY: the struct is all integers.
        let mut done: ibv_wc = unsafe { mem::zeroed() };
        // SAFETY: the queue is live, and there is room for the one entry asked for.
        match unsafe { ibv_poll_cq(self.completions.pointer, 1, &mut done) } {
            0 => None,
            1 => Some(self.describe(&done)),
            _ => Some(Completion::Failed("ibv_poll_cq failed".into())),
        }
    }

    fn describe(&self, done: &ibv_wc) -> Completion {
        let part = done.wr_id as usize;
        match (done.status, part.checked_sub(self.parts.len() / 2)) {
            (ibv_wc_status::IBV_WC_SUCCESS, _) if done.wr_id == WRITE => Completion::Written,
            (ibv_wc_status::IBV_WC_SUCCESS, None) => Completion::Sent(part),
            (ibv_wc_status::IBV_WC_SUCCESS, Some(message)) => {
                let (start, room) = self.parts[part];
                // SAFETY: the only receive that was posted for this part has completed.
                let bytes = unsafe { self.memory.copy(start, room.min(done.byte_len as usize)) };
                Completion::Received(message, bytes)
            }
            (ibv_wc_status::IBV_WC_RETRY_EXC_ERR, _) => Completion::Unacknowledged,
            (status, _) => {
                let name = self.domain.device().library.ibv_wc_status_str;
                // SAFETY: it returns a static string for any number.
                Completion::Failed(unsafe { CStr::from_ptr(name(status)) }.to_string_lossy().into())
            }
        }
    }

    fn receive_into(&self, part: usize) -> Result<(), Error> {
        let (start, length) = self.parts[part];
        let mut element = self.memory.element(start, length);
        let mut request = ibv_recv_wr {
            wr_id: part as u64,
            next: ptr::null_mut(),
            sg_list: &mut element,
            num_sge: 1,
        };
        // SAFETY: the request is copied during the call, and its memory outlives the queue pair.
        let status =
            unsafe { ibv_post_recv(self.queue_pair.pointer, &mut request, &mut ptr::null_mut()) };
        succeeded("ibv_post_recv", status)
    }

    fn move_to(
        &self,
        state: ibv_qp_state::Type,
        mask: Mask,
        fill: impl FnOnce(&mut ibv_qp_attr),
    ) -> Result<(), Error> {
        // SAFETY: the struct is all integers.
        let mut attributes = ibv_qp_attr { qp_state: state, ..unsafe { mem::zeroed() } };
        fill(&mut attributes);
        let modify = self.domain.device().library.ibv_modify_qp;
        let mask = (mask | Mask::IBV_QP_STATE).0.cast_signed();
        // SAFETY: the queue pair is live, and the attributes outlive the call.
        succeeded("ibv_modify_qp", unsafe {
            modify(self.queue_pair.pointer, &mut attributes, mask)
        })
    }
}

/// # Safety
/// The domain outlives both results, and the queue pair is dropped before its completion queue.
unsafe fn create(domain: &Domain, depth: u32) -> Result<(Owned<ibv_qp>, Owned<ibv_cq>), Error> {
    let (library, context) = (domain.device().library, domain.device().context);
    // SAFETY: the context and domain are live, and zero is valid for every attribute.
    unsafe {
        let entries = 2 * depth.cast_signed();
        let made = (library.ibv_create_cq)(context, entries, ptr::null_mut(), ptr::null_mut(), 0);
        let completions = Owned::new("ibv_create_cq", made, library.ibv_destroy_cq)?;
        let mut attributes = ibv_qp_init_attr {
            send_cq: completions.pointer,
            recv_cq: completions.pointer,
            qp_type: ibv_qp_type::IBV_QPT_RC,
            ..mem::zeroed()
        };
        let room = &mut attributes.cap;
        (room.max_send_wr, room.max_recv_wr) = (depth, depth);
        (room.max_send_sge, room.max_recv_sge) = (1, 1);
        let made = (library.ibv_create_qp)(domain.protection.pointer, &mut attributes);
        Ok((Owned::new("ibv_create_qp", made, library.ibv_destroy_qp)?, completions))
    }
}

fn address(port: u8, path: &Path) -> ibv_ah_attr {
    let (sgid_index, gid) = path.global.unwrap_or((0, Ipv6Addr::UNSPECIFIED));
    let dgid = ibv_gid { raw: gid.octets() };
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid,
            flow_label: 0,
            sgid_index,
            hop_limit: 255,
            traffic_class: path.traffic_class,
        },
        dlid: path.lid,
        sl: path.service_level,
        src_path_bits: 0,
        static_rate: 0,
        is_global: path.global.is_some().into(),
        port_num: port,
    }
}

/// A queue pair waits 4.096 µs times two to this power before each retry.
fn timeout_exponent(wait: Duration) -> u8 {
    wait.as_nanos().div_ceil(4096).next_power_of_two().ilog2().clamp(10, 31) as u8
}

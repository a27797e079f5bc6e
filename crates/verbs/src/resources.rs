//! What a queue pair is made from. Each thing frees itself.

use std::{ffi::c_int, ptr, sync::Arc};

use rdma_sys::{ibv_access_flags, ibv_mr, ibv_pd, ibv_sge};

use crate::{Device, Error, created};

/// A verbs object and the function that destroys it.
pub(crate) struct Owned<T> {
    pub(crate) pointer: *mut T,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `pointer` is what `call` has just returned, and `destroy` is that call's counterpart.
    pub(crate) unsafe fn new(
        call: &'static str,
        pointer: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> Result<Self, Error> {
        Ok(Self { pointer: created(call, pointer)?, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the object is live, and this is its only owner.
        unsafe { (self.destroy)(self.pointer) };
    }
}

/// An open device with a protection domain, shared by that device's queue pairs.
pub struct Domain {
    // Fields drop in this order.
    pub(crate) protection: Owned<ibv_pd>,
    device: Device,
}

impl Domain {
    pub fn new(device: Device) -> Result<Arc<Self>, Error> {
        let library = device.library;
        // SAFETY: the context is open, and is kept so for as long as the domain.
        let protection = unsafe {
            let made = (library.ibv_alloc_pd)(device.context);
            Owned::new("ibv_alloc_pd", made, library.ibv_dealloc_pd)?
        };
        Ok(Arc::new(Self { protection, device }))
    }

    pub fn device(&self) -> &Device {
        &self.device
    }
}

/// Registered memory.
pub(crate) struct Memory {
    // Fields drop in this order.
    region: Owned<ibv_mr>,
    /// Touched only through raw pointers, since the device may be writing to other parts of it.
    bytes: Vec<u8>,
}

impl Memory {
    /// # Safety
    /// The domain outlives the memory.
    pub(crate) unsafe fn register(
        domain: &Domain,
        mut bytes: Vec<u8>,
        access: ibv_access_flags,
    ) -> Result<Self, Error> {
        let library = domain.device.library;
        let access = access.0.cast_signed();
        // SAFETY: the vector never grows, so its memory stays in place until it is dropped.
        let region = unsafe {
            let start = bytes.as_mut_ptr().cast();
            let made = (library.ibv_reg_mr)(domain.protection.pointer, start, bytes.len(), access);
            Owned::new("ibv_reg_mr", made, library.ibv_dereg_mr)?
        };
        Ok(Self { region, bytes })
    }

    /// The address and key by which a peer names it.
    pub(crate) fn for_peer(&self) -> (u64, u32) {
        // SAFETY: the region is live.
        (self.at(0, 0) as u64, unsafe { (*self.region.pointer).rkey })
    }

    pub(crate) fn element(&self, start: usize, length: usize) -> ibv_sge {
        // SAFETY: the region is live.
        let lkey = unsafe { (*self.region.pointer).lkey };
        ibv_sge { addr: self.at(start, length) as u64, length: length as u32, lkey }
    }

    /// # Safety
    /// The device has finished writing to this part.
    pub(crate) unsafe fn copy(&self, start: usize, length: usize) -> Vec<u8> {
        // SAFETY: the part is within the vector, and the caller vouches that it is at rest.
        unsafe { &*ptr::slice_from_raw_parts(self.at(start, length), length) }.to_vec()
    }

    fn at(&self, start: usize, length: usize) -> *const u8 {
        assert!(start + length <= self.bytes.len());
        self.bytes.as_ptr().wrapping_add(start)
    }
}

//! The functions of libibverbs that railcheck calls.

use std::{
    error::Error as _,
    ffi::{c_char, c_int},
    sync::LazyLock,
};

use rdma_sys::{ibv_context, ibv_device, ibv_port_attr};

use crate::Error;

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)+) => {
        pub(crate) struct Library {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)+
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the signatures are those of <infiniband/verbs.h>, which the soname keeps
            // stable, and the pointers are stored beside the handle that keeps them valid.
            unsafe {
                let loaded = libloading::Library::new("libibverbs.so.1")?;
                Ok(Library { $($name: *loaded.get(stringify!($name))?,)+ _loaded: loaded })
            }
        }
    };
}

functions! {
    ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
    ibv_free_device_list(*mut *mut ibv_device);
    ibv_get_device_name(*mut ibv_device) -> *const c_char;
    ibv_open_device(*mut ibv_device) -> *mut ibv_context;
    ibv_close_device(*mut ibv_context) -> c_int;
    ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
}

/// Loads the library on first use. It is never unloaded, since its providers cannot be.
pub(crate) fn library() -> Result<&'static Library, Error> {
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(load);
    LIBRARY.as_ref().map_err(|error| {
        Error::NoLibrary(error.source().map_or_else(|| error.to_string(), ToString::to_string))
    })
}

//! rdma-sys asks for bindgen 0.59, which panics on the names that clang 16 and later give to
//! anonymous types. The workspace's `[patch]` puts this in its place.

pub use current::*;

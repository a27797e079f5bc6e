"""Makes NCCL choose its bootstrap interface, which needs no GPU. The loader finds the library."""

import ctypes
import sys

sys.exit(ctypes.CDLL("libnccl.so.2").ncclGetUniqueId(ctypes.create_string_buffer(128)))

"""Soft-RoCE guests. docs/probes.md says what is run on them."""

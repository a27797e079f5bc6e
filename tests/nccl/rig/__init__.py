"""Real NCCL, through all of its set-up, on imagined hosts. docs/testing.md says what is real."""

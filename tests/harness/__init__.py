"""What the system tests share. docs/testing.md says how to use it."""

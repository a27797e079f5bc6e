"""Builds that a test makes. They are run by whoever called sudo, whose cargo it is."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.downloads import DEADLINE

USER = int(os.environ.get("SUDO_UID", os.getuid()))


@contextmanager
def user_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, USER, -1)
        yield Path(folder)


def as_user(*command: str | Path, **env: str) -> None:
    subprocess.run(command, check=True, user=USER, env=os.environ | env, timeout=DEADLINE)

"""A process whose output is kept and whose every wait has a deadline."""

import shlex
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
Word = str | int | Path

# Loose, since a loaded machine is slow. Only a failing test waits this long.
DEADLINE = 120.0


def wait_until(found: Callable[[], T | None], what: object, timeout: float = DEADLINE) -> T:
    """Polls until `found` gives something true, and returns it."""
    deadline = time.monotonic() + timeout
    while not (value := found()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return value


class Process:
    def __init__(self, command: Sequence[Word], env: Mapping[str, str], log: Path) -> None:
        self.command = [str(word) for word in command]
        # Files, unlike pipes, neither fill up nor stay open in a daemon that outlives the process.
        self._stdout, self._stderr = Path(f"{log}.out"), Path(f"{log}.err")
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._popen = subprocess.Popen(
                self.command, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def code(self) -> int | None:
        """None while it runs, and negative if a signal ended it."""
        return self._popen.poll()

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self.stderr

    def has_ended_within(self, seconds: float) -> bool:
        try:
            self._popen.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        return True

    def wait(self, timeout: float = DEADLINE) -> Self:
        assert self.has_ended_within(timeout), f"still running after {timeout} s: {self}"
        return self

    def expect(self, code: int = 0, timeout: float = DEADLINE) -> Self:
        assert self.wait(timeout).code == code, f"expected exit {code}: {self}"
        return self

    def wait_for(self, text: str, count: int = 1, timeout: float = DEADLINE) -> Self:
        """Waits until it has printed `text`, on either stream, `count` times."""

        def has_printed() -> bool:
            return self.output.count(text) >= count

        wait_until(lambda: self.code is not None or has_printed(), self, timeout)
        assert has_printed(), f"ended without printing {text!r}: {self}"
        return self

    def signal(self, number: int) -> None:
        self._popen.send_signal(number)

    def kill(self) -> None:
        self._popen.kill()
        self.wait()

    def __repr__(self) -> str:
        return f"{shlex.join(self.command)} (exit {self.code})\n{self.output[-6000:]}"


def expect_all(processes: Iterable[Process], code: int = 0) -> list[Process]:
    """Starts them all, if they come from a generator, before it waits for any."""
    return [process.expect(code) for process in list(processes)]

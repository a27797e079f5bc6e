"""Makes the ranks of a distributed job agree on their networks before they connect."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Union

__all__ = ["Error", "Refused", "agree"]

_REFUSED, _NO_VERDICT = 3, 4
_Value = Union[str, int, bool, Sequence[str], None]


class Error(RuntimeError):
    """There is no agreement."""


class Refused(Error):
    """The job cannot work as it is. The text is the report, and `result` is its JSON."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        lines = ["railcheck refused the job"]
        for finding in self.result["findings"]:
            lines.append("{severity}[{code}]: {message}".format(**finding))
            lines += (f"  {line}" for line in finding.get("evidence", ()))
            if "remedy" in finding:
                lines.append(f"  help: {finding['remedy']}")
        return "\n".join(lines)


def agree(**flags: _Value) -> dict[str, Any]:
    """Meets the job's other nodes, and puts the settings that they agree on in `os.environ`.

    Every rank calls this, before `init_process_group` or whatever else opens the network. The
    keywords are the flags of `railcheck env`, as in `agree(transport="rdma", min_rails=4)`.
    Returns the result that `railcheck env --format json` prints. Its `verdict` is `unchecked` if
    the job's other nodes could not be found. Raises `Refused`, or `Error` if they gave no verdict.
    """
    command = [_binary(), "env", "--format=json", *_words(flags)]
    # railcheck looks for libraries in the environment of the first Python on PATH.
    path = os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()])
    env = os.environ | {"PATH": path}
    ended = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, env=env)
    if ended.returncode not in (0, _REFUSED, _NO_VERDICT):
        raise Error(f"railcheck exited with {ended.returncode}, and gave the cause on stderr")

    result: dict[str, Any] = json.loads(ended.stdout)
    if ended.returncode == _REFUSED:
        raise Refused(result)
    if ended.returncode == _NO_VERDICT:
        raise Error(result["error"])
    (node,) = result["nodes"]
    for name in node.get("unset", ()):
        os.environ.pop(name, None)
    os.environ.update(node["env"])
    return result


def _words(flags: Mapping[str, _Value]) -> Iterator[str]:
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif value is not None and value is not False:
            items = value if isinstance(value, (list, tuple)) else [value]
            yield from (f"{flag}={item}" for item in items)


def _binary() -> str:
    """The one installed with this package, whether or not its environment is activated."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    binary = shutil.which("railcheck", path=os.pathsep.join([*folders, *os.get_exec_path()]))
    if binary is None:
        raise Error("the railcheck command is not installed beside this package, nor on PATH")
    return binary

"""What `railcheck diagnose` makes of a job's real output."""

import json
import tempfile
from pathlib import Path

from harness.cluster import Host
from harness.verdicts import Json

EXIT_CODES = {"no-fault-seen": 0, "fault": 3, "unclear": 4}


def diagnose(host: Host, *logs: str) -> Json:
    folder = Path(tempfile.mkdtemp(dir=host.folder))
    for number, log in enumerate(logs):
        (folder / f"{number}.log").write_text(log)
    run = host.start("railcheck", "diagnose", "--format=json", folder).wait()
    result: Json = json.loads(run.stdout)
    assert run.code == EXIT_CODES[result["conclusion"]], run
    return result


def causes(host: Host, *logs: str) -> list[str]:
    """The code of each finding, the likeliest first."""
    return [finding["code"] for finding in diagnose(host, *logs)["findings"]]


def possible_causes(host: Host, *logs: str) -> list[str]:
    """Of the one finding, its code and then those that the logs cannot tell from it."""
    (finding,) = diagnose(host, *logs)["findings"]
    return [finding["code"], *finding.get("could_also_be", [])]

"""Prints the licences of the crates that are compiled into railcheck, as those licences ask."""

import json
import re
import subprocess
from pathlib import Path

NOTICE = re.compile(r"(licen[cs]e|copying|copyright|notice)(?!.*\.rs$)", re.IGNORECASE)
TARGETS = ["aarch64-unknown-linux-gnu", "x86_64-unknown-linux-gnu"]


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", "--locked", "--quiet", *arguments], text=True)


def main() -> None:
    shipped = ["--package=railcheck", "--edges=normal,no-proc-macro"]
    tree = cargo("tree", *shipped, "--prefix=none", *(f"--target={it}" for it in TARGETS))
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates = cargo("metadata", "--format-version=1", *(f"--filter-platform={it}" for it in TARGETS))

    print("railcheck includes the crates below. Its own licence is Apache-2.0.")
    for crate in json.loads(crates)["packages"]:
        if crate["source"] and (crate["name"], f"v{crate['version']}") in used:
            print("\n====", crate["name"], crate["version"], crate["license"] or "")
            print(*crate["authors"], sep=", ")
            # A crate's C code may have licences of its own, further down.
            for file in sorted(Path(crate["manifest_path"]).parent.rglob("*")):
                if NOTICE.match(file.name) and file.is_file():
                    print(file.read_text(errors="replace"))


if __name__ == "__main__":
    main()

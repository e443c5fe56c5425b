"""Prints each of the core's dependencies, pinned to the lowest version that it declares."""

import tomllib
from pathlib import Path

for requirement in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    print(requirement.replace(">=", "=="))

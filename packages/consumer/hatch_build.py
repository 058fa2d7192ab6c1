"""Adds the source, which lives in the repository's `src`, to this package's wheel and sdist."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # An unpacked sdist has the source beside this file.
        source = root if (root / "PKG-INFO").exists() else root.parents[1] / "src"
        for package in self.config["packages"]:
            build_data["force_include"][str(source / package)] = package

"""The operator's settings: a TOML file, overridden by environment variables."""

from pabal.settings.loading import BadSettings, load_settings
from pabal.settings.model import LaneSettings, Settings

__all__ = ["BadSettings", "LaneSettings", "Settings", "load_settings"]

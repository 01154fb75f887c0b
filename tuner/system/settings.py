"""Settings, from environment variables that start with TUNER_."""

from pathlib import Path

import platformdirs
from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

from tuner.base.errors import InputError
from tuner.system.home import folder_in


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TUNER_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: platformdirs.user_data_path("tensor-tuner"))
    database_url: str | None = Field(default=None, repr=False)
    broker_url: str | None = Field(default=None, repr=False)
    server: str | None = None
    token: str | None = Field(default=None, repr=False)
    fleet_token: str | None = Field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    max_trials: str = "1000000"

    @property
    def most_trials(self) -> int:
        if not (self.max_trials.isascii() and self.max_trials.isdigit()):
            raise InputError(f"TUNER_MAX_TRIALS: give a whole number, not {self.max_trials!r:.80}")
        return int(self.max_trials)

    def folder(self, name: str = "") -> Path:
        """The home folder or one inside it, created if need be."""
        return folder_in(self.home, name)

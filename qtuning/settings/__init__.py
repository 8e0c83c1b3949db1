"""Settings: their schema, their scopes, and `KEY=VALUE` changes to them."""

from qtuning.settings.stream import Machine, Settings

__all__ = ["Machine", "Settings"]

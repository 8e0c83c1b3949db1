"""Prefect flows over the operations. This is the only package that imports Prefect."""

from qtuning.environment import set_defaults

set_defaults()

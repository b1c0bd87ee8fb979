"""From messages to signed assertions: reading, contexts, models and validation."""

from factmesh.exchange.entry import Exchange
from factmesh.exchange.message import Options
from factmesh.exchange.workers import Workers

__all__ = ["Exchange", "Options", "Workers"]

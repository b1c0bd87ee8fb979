"""From messages to signed assertions: reading, models, rules, pipelines and streams."""

from factmesh.exchange.message import Options
from factmesh.exchange.service import Document, Exchange
from factmesh.exchange.workers import Workers

__all__ = ["Document", "Exchange", "Options", "Workers"]

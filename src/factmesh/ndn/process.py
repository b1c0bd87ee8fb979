"""The producer's own process. Its pairings and signatures would stall the daemon's event loop."""

import logging
import os
from typing import Any

import trio

from factmesh.child import Parent
from factmesh.errors import FactmeshError, Refused, Unavailable
from factmesh.home import Home
from factmesh.ndn.producer import Producer

_logger = logging.getLogger(__name__)


def main(daemon: Parent) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    trio.run(_serve, daemon)


async def _serve(daemon: Parent) -> None:
    """Each request is an id, a method of `Producer` and its arguments."""
    path, settings, limits = daemon.receive()
    async with trio.open_nursery() as nursery:
        try:
            producer = Producer(Home(path), settings, limits)
            await producer.start(nursery)
        except OSError as error:
            daemon.send(Refused(f"{error.filename}: {error.strerror}. Check [ndn] in node.toml."))
            os._exit(1)
        except FactmeshError as error:
            daemon.send(error)
            os._exit(1)
        daemon.send(None)

        async def answer(id_: int, method: str, arguments: tuple[Any, ...]) -> None:
            try:
                result = await getattr(producer, method)(*arguments)
            except FactmeshError as error:
                result = error
            except Exception:
                _logger.exception("The NDN producer has failed at a request.")
                result = Unavailable("The NDN producer met a fault. The log has the details.")
            daemon.send((id_, result))

        while True:
            request = await trio.to_thread.run_sync(daemon.receive, abandon_on_cancel=True)  # type: ignore[call-arg]
            nursery.start_soon(answer, *request)

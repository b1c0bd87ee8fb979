"""Starting a site's parts in order, and reloading or stopping them on a signal."""

import logging
import os
import signal
import time
from contextlib import closing

import hypercorn.trio
import trio

from factmesh.errors import FactmeshError
from factmesh.home import Home
from factmesh.keys import Keyring
from factmesh.keys.keyring import finish_rotation
from factmesh.node.api import application
from factmesh.node.api.gate import Gate
from factmesh.node.assembly import open_site
from factmesh.node.listening import HttpConfig, Listeners, listening
from factmesh.node.logs import conceal, start_logging
from factmesh.node.reloading import reload
from factmesh.node.settings import Settings, load_settings
from factmesh.node.supervisor import Supervisor
from factmesh.store import Database

_logger = logging.getLogger(__name__)


def run(home: Home) -> None:
    """Serve until SIGTERM or SIGINT."""
    os.umask(0o077)
    start_logging()
    settings = load_settings(home.settings)
    keyring, token = Keyring.load(home), home.read_token()
    conceal(token)
    with home.lock(), listening(home, settings.api) as listeners:
        finish_rotation(home)
        home.data.mkdir(exist_ok=True)
        with closing(Database(home.log)) as database:
            trio.run(_serve, home, settings, keyring, token, database, listeners)
    _logger.info("Stopped.")


async def _serve(
    home: Home,
    settings: Settings,
    keyring: Keyring,
    token: str,
    database: Database,
    listeners: Listeners,
) -> None:
    supervisor = Supervisor()
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with (
            open_site(home, settings, keyring, database, listeners.url) as site,
            trio.open_nursery() as nursery,
        ):
            gate = Gate(site, token)
            home.announce(listeners.local_url)
            addresses = " ".join(site.federation.addresses)
            _logger.info("Site %s serves %s and %s", site.id, site.api_url, addresses)
            supervisor.tell(READY=1, STATUS=f"Serving {site.api_url}")
            nursery.start_soon(supervisor.keep_watchdog_quiet)

            async def stopping() -> None:
                while await anext(signals) == signal.SIGHUP:
                    supervisor.tell(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
                    outcome = _reload(gate, listeners)
                    supervisor.tell(READY=1, STATUS=f"Serving {site.api_url}. {outcome}")
                _logger.info("Stopping.")
                supervisor.tell(STOPPING=1)
                site.stopping.set()
                nursery.start_soon(_exit_after, settings.limits.stop_seconds + 2)

            await hypercorn.trio.serve(
                application(gate),  # type: ignore[arg-type]
                HttpConfig(listeners, settings),
                shutdown_trigger=stopping,
            )
            nursery.cancel_scope.cancel()


def _reload(gate: Gate, listeners: Listeners) -> str:
    try:
        taken, waiting = reload(gate, listeners.tls)
    except (FactmeshError, OSError) as error:
        _logger.error(outcome := f"Not reloaded, and running as before: {error}")
        return outcome
    outcome = f"Reloaded {', '.join(taken)}." if taken else "Reloaded."
    if waiting:
        outcome += f" Restart for {', '.join(waiting)}."
    _logger.log(logging.WARNING if waiting else logging.INFO, outcome)
    return outcome


async def _exit_after(seconds: float) -> None:
    """Hypercorn waits for ever on a client that has stopped reading. No kill loses any data."""
    await trio.sleep(seconds)
    _logger.info("Stopped, with a request still open.")
    os._exit(0)

"""The daemon's main loop: it starts a site, serves the API, and reloads or stops on a signal."""

import logging
import os
import signal
import time
from collections.abc import AsyncIterator
from typing import Any

import trio

from factmesh.config.home import Home
from factmesh.errors import FactmeshError
from factmesh.keys import Keyring
from factmesh.keys.keyring import finish_rotation
from factmesh.node import server
from factmesh.node.api import application
from factmesh.node.api.middleware import Middleware
from factmesh.node.listeners import Listeners, listening
from factmesh.node.log_setup import conceal, start_logging
from factmesh.node.reload import reload
from factmesh.node.sd_notify import SystemdNotifier
from factmesh.node.settings import Settings, load_settings
from factmesh.node.wiring import open_log, open_site
from factmesh.runtime.tasks import first_cause, first_of
from factmesh.store.retention.clock import CLOCK

_logger = logging.getLogger(__name__)

_START_MICROSECONDS = 90_000_000


def run(home: Home) -> None:
    """Serve until SIGTERM or SIGINT."""
    os.umask(0o077)
    start_logging()
    systemd = SystemdNotifier()
    with home.lock():
        CLOCK.go_on_from(home.log)
        restart = True
        while restart:
            settings = load_settings(home.settings)
            keyring, token = Keyring.load(home), home.read_token()
            conceal(token)
            with listening(home, settings.api) as listeners:
                finish_rotation(home)
                try:
                    restart = trio.run(_open, home, settings, keyring, token, listeners, systemd)
                except* (FactmeshError, OSError) as errors:
                    raise first_cause(errors) from None
            home.announce("")
    _logger.info("Stopped.")


async def _open(
    home: Home,
    settings: Settings,
    keyring: Keyring,
    token: str,
    listeners: Listeners,
    systemd: SystemdNotifier,
) -> bool:
    """Open the site and serve it. Return whether the daemon should restart."""
    signal_lock = trio.Lock()

    async def until_signalled() -> None:
        async with signal_lock:
            while await anext(signals) == signal.SIGHUP:
                _logger.warning("Not reloaded, as the site is still starting.")
        outer.cancel_scope.cancel()

    async def wait_for_log(task_status: Any = trio.TASK_STATUS_IGNORED) -> None:
        """Extend systemd's start timeout while the log opens, which can take a new member hours."""
        async with trio.open_nursery() as nursery:
            task_status.started(nursery.cancel_scope)
            nursery.start_soon(until_signalled)
            while True:
                await trio.sleep(1)
                systemd.notify(EXTEND_TIMEOUT_USEC=_START_MICROSECONDS, WATCHDOG=1)

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with trio.open_nursery() as outer:
            waiting = await outer.start(wait_for_log)
            async with open_log(home, settings, keyring) as (database, member):
                waiting.cancel()
                await signal_lock.acquire()  # Only one task at a time may wait for a signal.
                url = listeners.url
                async with open_site(home, settings, keyring, database, member, url) as site:
                    return await _serve(Middleware(site, token), listeners, systemd, signals)
    return False


async def _serve(
    middleware: Middleware,
    listeners: Listeners,
    systemd: SystemdNotifier,
    signals: AsyncIterator[int],
) -> bool:
    site, serving = middleware.site, f"Serving {middleware.site.api_url}"
    site.home.announce(listeners.local_url)
    _logger.info(
        "Site %s serves %s and %s", site.id, site.api_url, " ".join(site.federation.addresses)
    )
    systemd.notify(READY=1, STATUS=serving)
    signalled = trio.Event()

    async def handle_signals() -> None:
        while await anext(signals) == signal.SIGHUP:
            systemd.notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
            systemd.notify(READY=1, STATUS=f"{serving}. {_reload(middleware, listeners)}")
        systemd.notify(STOPPING=1)
        signalled.set()

    async def stopping() -> None:
        await first_of(signalled, site.restarting)
        _logger.info("Stopping." if signalled.is_set() else "Restarting.")
        site.stopping.set()
        nursery.start_soon(
            _exit_after, site.limits.stop_seconds + 2, 0 if signalled.is_set() else 1
        )

    async with trio.open_nursery() as nursery:
        nursery.start_soon(systemd.ping_watchdog)
        nursery.start_soon(handle_signals)
        await server.serve(
            application(middleware),
            listeners.sockets,
            stopping,
            stall_seconds=site.limits.request_seconds,
            stop_seconds=site.limits.stop_seconds,
        )
        nursery.cancel_scope.cancel()
    return not signalled.is_set()


def _reload(middleware: Middleware, listeners: Listeners) -> str:
    try:
        applied, need_restart = reload(middleware, listeners.tls)
    except (FactmeshError, OSError) as error:
        _logger.error(outcome := f"Not reloaded, and running as before: {error}")
        return outcome
    outcome = f"Reloaded {', '.join(applied)}." if applied else "Reloaded."
    if need_restart:
        outcome += f" Restart for {', '.join(need_restart)}."
    _logger.log(logging.WARNING if need_restart else logging.INFO, outcome)
    return outcome


async def _exit_after(seconds: float, status: int) -> None:
    """Force an exit, which loses no data. A request's thread or write cannot be cancelled."""
    await trio.sleep(seconds)
    _logger.info("Stopped, with a request still open.")
    os._exit(status)

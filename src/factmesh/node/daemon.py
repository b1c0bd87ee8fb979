"""Starting a site's parts in order, and stopping them on a signal."""

import logging
import os
import signal
import socket
from contextlib import closing

import hypercorn.trio
import trio
from hypercorn import Config

from factmesh.errors import Unavailable
from factmesh.home import Home
from factmesh.keys import Keyring
from factmesh.keys.keyring import finish_rotation
from factmesh.node.api import application
from factmesh.node.assembly import open_site
from factmesh.node.settings import ApiSettings, Settings, load_settings
from factmesh.store import Database

_logger = logging.getLogger(__name__)


def run(home: Home) -> None:
    """Serve until SIGTERM or SIGINT."""
    os.umask(0o077)
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s %(message)s")
    logging.getLogger("factmesh").setLevel(logging.INFO)
    logging.getLogger("libp2p").setLevel(logging.CRITICAL)  # We report lost links ourselves.
    settings = load_settings(home.settings)
    keyring, token = Keyring.load(home), home.read_token()
    with home.lock(), closing(_listen(settings.api)) as listener:
        finish_rotation(home)
        home.data.mkdir(exist_ok=True)
        with closing(Database(home.log)) as database:
            trio.run(_serve, home, settings, keyring, token, database, listener)
    _logger.info("Stopped.")


async def _serve(
    home: Home,
    settings: Settings,
    keyring: Keyring,
    token: str,
    database: Database,
    listener: socket.socket,
) -> None:
    limits, url = settings.limits, _url(listener)
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with (
            open_site(home, settings, keyring, database, url) as site,
            trio.open_nursery() as nursery,
        ):
            home.announce(url)
            addresses = " ".join(site.federation.addresses)
            _logger.info("Site %s serves %s and %s", site.id, url, addresses)

            async def stopping() -> None:
                await anext(signals)
                _logger.info("Stopping.")
                site.stopping.set()
                nursery.start_soon(_exit_after, limits.stop_seconds + 2)

            await hypercorn.trio.serve(
                application(site, token),  # type: ignore[arg-type]
                _http_config(listener, settings),
                shutdown_trigger=stopping,
            )
            nursery.cancel_scope.cancel()


async def _exit_after(seconds: float) -> None:
    """Hypercorn waits for ever on a client that has stopped reading. No kill loses any data."""
    await trio.sleep(seconds)
    _logger.info("Stopped, with a request still open.")
    os._exit(0)


def _listen(api: ApiSettings) -> socket.socket:
    host, port = api.host_and_port()
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        raise Unavailable(
            f"Cannot listen on {api.listen}: {error.strerror}. Change api.listen in node.toml."
        ) from None


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _http_config(listener: socket.socket, settings: Settings) -> Config:
    config = Config()
    config.bind = [f"fd://{listener.detach()}"]
    config.backlog = 1024
    config.graceful_timeout = settings.limits.stop_seconds
    config.keep_alive_timeout = 60
    config.keep_alive_max_requests = 1 << 62
    config.h11_max_incomplete_size = 1 << 20  # Stock clients send long queries by GET.
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn")
    return config

"""Where a forwarder is: a host and port, or the path of a Unix socket."""

import re

Address = tuple[str, int] | str

_HOST_AND_PORT = re.compile(r"(?:\[([0-9A-Fa-f:]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})")


def host_and_port(text: str, example: str = "127.0.0.1:6363") -> tuple[str, int]:
    if (match := _HOST_AND_PORT.fullmatch(text)) and int(match[3]) < 1 << 16:
        return match[1] or match[2], int(match[3])
    raise ValueError(f"{text!r} is not HOST:PORT, such as {example}")


def forwarder_address(text: str) -> Address:
    if text.startswith("unix:///"):
        return text.removeprefix("unix://")
    return host_and_port(re.sub("^tcp[46]?://", "", text))


def written(address: Address) -> str:
    if isinstance(address, str):
        return f"unix://{address}"
    host, port = address
    return f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}"


def is_local(address: Address) -> bool:
    return isinstance(address, str) or bool(re.fullmatch(r"localhost|::1|127[.0-9]+", address[0]))

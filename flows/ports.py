"""Addresses and ports to listen on."""

import errno
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from card.errors import UserError

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost"


def names_loopback(url: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False


def url_of(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def require_free(port: int, host: str = LOOPBACK) -> None:
    if not 1 <= port <= 65_535:
        raise UserError(f"--port is {port}, and must be from 1 to 65535.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise UserError(
                f"--host {host} is not an address of this machine. For all of them, give 0.0.0.0."
            ) from None
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise UserError(f"Port {port} {cause}. Choose another with --port.") from None

"""Local ports."""

import errno
import socket

from card.errors import UserError

LOOPBACK = "127.0.0.1"
LOOPBACK_NAMES = ["localhost", LOOPBACK]


def require_free(port: int) -> None:
    if not 1 <= port <= 65_535:
        raise UserError(f"--port is {port}, and must be from 1 to 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise UserError(f"Port {port} {cause}. Choose another with --port.") from None

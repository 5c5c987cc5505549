import pytest

from flows.serving.errors import ApiError
from flows.serving.guard import Access


@pytest.mark.parametrize(
    ("key", "host", "arrived_on", "named", "status"),
    [
        ("", "127.0.0.1", "127.0.0.1", "localhost:8000", 200),
        ("", "::1", "::1", "[::1]:8000", 200),
        ("", "127.0.0.1", "127.0.0.1", "[", 400),
        ("k", "127.0.0.1", "127.0.0.1", "api.invalid", 400),
        ("k", "0.0.0.0", "192.0.2.1", "api.invalid", 200),
        ("k", None, "192.0.2.1", "api.invalid", 200),
        ("other", None, "192.0.2.1", "api.invalid", 401),
        # A Serve config file that listens everywhere, and forgets the key.
        ("", None, "192.0.2.1", "localhost", 403),
        (" ", None, "192.0.2.1", "localhost", 403),
    ],
)
def test_who_may_call(monkeypatch, key, host, arrived_on, named, status):
    monkeypatch.setenv("CARD_API_KEY", key)
    headers = [(b"host", named.encode()), (b"authorization", b"bearer k")]
    try:
        Access.from_environment(host).check({"path": "/metrics", "server": (arrived_on, 8000), "headers": headers})
        found = 200
    except ApiError as error:
        found = error.status
    assert found == status

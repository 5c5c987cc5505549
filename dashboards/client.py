"""The endpoint, as the pages call it. Its address and key are the operator's, and no visitor can change them."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from flows.dashboard import ENDPOINT_VARIABLE
from flows.ports import LOOPBACK, names_loopback, url_of
from flows.serving.guard import KEY_VARIABLE

_LOOK_SECONDS, _GENERATE_SECONDS = 3, 120


class Unreachable(Exception):
    """Nothing that speaks our API answers."""


class Refused(Exception):
    """The endpoint's own message."""


class Client:
    def __init__(self) -> None:
        self.url = os.environ.get(ENDPOINT_VARIABLE, url_of(LOOPBACK, 8000))

    def models(self) -> list[dict[str, Any]]:
        with self._reply("/v1/models", _LOOK_SECONDS) as reply:
            return [{key: each[key] for key in _MODEL_KEYS} for each in reply.json()["data"]]

    def samples(self) -> list[Sample]:
        with self._reply("/metrics", _LOOK_SECONDS) as reply:
            return [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]

    def stream(self, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """The chunks of its one choice."""
        with self._reply("/v1/completions", _GENERATE_SECONDS, request | {"stream": True}) as reply:
            for line in reply.iter_lines():
                if line.startswith(b"data: {"):
                    if "error" in (event := json.loads(line[6:])):
                        raise Refused(event["error"]["message"])
                    yield event["choices"][0]

    @contextmanager
    def _reply(self, path: str, seconds: float, body: dict[str, Any] | None = None) -> Iterator[requests.Response]:
        with requests.Session() as session:
            # A proxy named in the environment must not see calls to this machine.
            session.trust_env = not names_loopback(self.url)
            if key := os.environ.get(KEY_VARIABLE, "").strip():
                session.headers["Authorization"] = f"Bearer {os.fsencode(key).decode('latin-1')}"
            try:
                method = "POST" if body else "GET"
                with session.request(
                    method, self.url + path, json=body, timeout=seconds, stream=True, allow_redirects=False
                ) as reply:
                    if reply.status_code == 401:
                        raise Refused(f"The endpoint needs its key. Start the dashboard with {KEY_VARIABLE} set to it.")
                    if reply.status_code != 200:
                        raise Refused(reply.json()["error"]["message"])
                    yield reply
            except (requests.RequestException, ValueError, LookupError, TypeError) as error:
                raise Unreachable from error


_MODEL_KEYS = "id", "objective", "modes", "infills", "decode", "system_fingerprint", "max_model_len", "load_error"

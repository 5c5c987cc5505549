"""The served names, and the model behind each. An alias is followed from promotion to promotion."""

import asyncio
import hashlib
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from card.data.tokenizer import Tokenizer
from card.decoding.request import Request
from card.errors import UserError
from card.models.config import ModelConfig
from card.settings import DecodeSettings
from flows.serving.engine_link import EngineLink
from flows.serving.errors import ApiError
from flows.serving.messages import Source
from flows.workspace import Workspace
from flows.workspace.locks import held
from flows.workspace.registry import Registry

_POLL_SECONDS, _FIRST_RETRY_SECONDS, _WARM_UP_TOKENS = 0.25, 5, 16
_OPENAI_DEFAULTS = {"temperature": 1.0}


@dataclass(frozen=True)
class Offer:
    """What an endpoint serves: a folder for each name, or None for an alias. `decode` holds the given settings."""

    workspace: Workspace
    folders: dict[str, Path | None]
    decode: dict[str, Any]

    @classmethod
    def of(cls, workspace: Workspace, names: list[str], decode: dict[str, Any], one_machine: bool = False) -> Offer:
        registry = Registry(workspace)
        folder_of = registry.resolve if one_machine else registry.kept
        return cls(workspace, {name: None if registry.current(name) else folder_of(name) for name in names}, decode)

    @property
    def aliases(self) -> list[str]:
        return [name for name, folder in self.folders.items() if folder is None]


@dataclass(frozen=True)
class Version:
    """A model as it is served. `defaults` override its own settings, and a request overrides both."""

    source: Source
    config: ModelConfig
    tokenizer: Tokenizer
    defaults: dict[str, Any]
    longest_token: int
    created: int

    @classmethod
    def open(cls, folder: Path, decode: dict[str, Any]) -> Version:
        config = ModelConfig.read(folder)
        tokenizer = config.tokenizer(folder)
        if tokenizer.chat_template is not None:
            from card.data.chat import check_template

            check_template(tokenizer)
        defaults, longest = _OPENAI_DEFAULTS | DecodeSettings.with_needs(decode), max(map(len, tokenizer.pieces))
        return cls(Source.of(folder), config, tokenizer, defaults, longest, int(time.time()))

    def settings(self, changes: dict[str, Any]) -> DecodeSettings:
        return self.config.decode_settings(**self.defaults | changes)

    def fingerprint(self, settings: DecodeSettings) -> str:
        decode = settings.in_effect()
        return (
            "fp_" + hashlib.sha256(f"{self.source.content}{self.config.architecture}{decode}".encode()).hexdigest()[:12]
        )


@dataclass
class Failure:
    """The `folder` that an alias points at did not load. It is tried again, less and less often."""

    folder: Path
    cause: str
    attempts: int
    retry_at: float


class Catalog:
    def __init__(self, offer: Offer, link: EngineLink, notify: Callable[[str], None]) -> None:
        self._offer, self._registry, self._link, self._notify = offer, Registry(offer.workspace), link, notify
        self.versions: dict[str, Version] = {}
        self.failures: dict[str, Failure] = {}
        self._holds = ExitStack()
        self._warm_at_restart = 0

    @property
    def ready(self) -> bool:
        return self._warm_at_restart == self._link.restarts

    def version(self, name: str) -> Version:
        if name not in self.versions:
            served = ", ".join(map(repr, self.versions))
            raise ApiError(
                404, f"The model {name[:100]!r} is not served here. Use {served}.", "model", "model_not_found"
            )
        return self.versions[name]

    async def start(self) -> None:
        """A replica that starts after a bad promotion takes the alias's latest model that loads."""
        for name, fixed in self._offer.folders.items():
            history = [] if fixed else self._registry.history()[name]
            earlier = (self._offer.workspace.models / entry.model for entry in reversed(history))
            for folder in [fixed] if fixed else dict.fromkeys(earlier):
                if await self._switch(name, folder):
                    self._holds.enter_context(held(folder))
                    break
            else:
                raise UserError(f"The model {name} did not load. {self.failures[name].cause}")

    async def follow(self) -> None:
        unreadable = False
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self.ready:
                await self._reload()
            try:
                history = self._registry.history() if self._offer.aliases else {}
            except Exception as error:
                if not unreadable:
                    self._notify(f"The aliases cannot be read, so the models stay as they are. {error}")
                unreadable = True
                continue
            unreadable = False
            for name in filter(history.get, self._offer.aliases):
                await self._follow(name, self._registry.workspace.models / history[name][-1].model)

    async def _follow(self, name: str, folder: Path) -> None:
        if (failure := self.failures.get(name)) and failure.folder != folder:
            del self.failures[name]
        elif failure and time.monotonic() < failure.retry_at:
            return
        if folder != self.versions[name].source.folder and await self._switch(name, folder):
            self.failures.pop(name, None)
            self._notify(f"{name} is now the model {folder.name}.")

    async def _switch(self, name: str, folder: Path) -> bool:
        """Requests get the new version only once it has decoded. Those under way keep the one they began with."""
        try:
            version = await asyncio.to_thread(Version.open, folder, self._offer.decode)
            self._keep(version.source)
            await self._warm_up(version)
            self.versions[name] = version
        except Exception as error:
            self._failed(name, folder, error.message if isinstance(error, ApiError) else str(error))
            return False
        finally:
            self._keep()
        return True

    def _failed(self, name: str, folder: Path, cause: str) -> None:
        if name not in self.failures:
            self._notify(f"{name} points at the model {folder.name}, which did not load and is not served. {cause}")
        failure = self.failures.setdefault(name, Failure(folder, cause.replace(str(folder), folder.name), 0, 0))
        failure.retry_at = time.monotonic() + _FIRST_RETRY_SECONDS * 2**failure.attempts
        failure.attempts += 1

    async def _reload(self) -> None:
        restarts = self._link.restarts
        self._keep()
        outcomes = await asyncio.gather(*map(self._warm_up, self.versions.values()), return_exceptions=True)
        if None in outcomes:
            self._warm_at_restart = restarts

    async def _warm_up(self, version: Version) -> None:
        request = Request((version.tokenizer.start,), _WARM_UP_TOKENS, version.settings({}), fixed_length=True)
        with self._link.job(version.source, [request], streamed=False) as updates:
            async for _ in updates:
                pass

    def _keep(self, *besides: Source) -> None:
        self._link.keep(frozenset([*besides, *(version.source for version in self.versions.values())]))

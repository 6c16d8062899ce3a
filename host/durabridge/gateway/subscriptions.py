"""A task's subscriptions, if the supervisor keeps any. Nothing here checks who is asking: the gateway has."""

from collections.abc import Sequence

from durabridge.contract import (
    InvalidInput,
    KeepsBookmarks,
    KeepsSubscriptions,
    Subscription,
    Supervisor,
    TaskKey,
    Unsupported,
)
from durabridge.settings import Settings


class Subscriptions:
    def __init__(self, supervisor: Supervisor, settings: Settings) -> None:
        self._supervisor = supervisor
        self._settings = settings

    def keeper(self) -> KeepsSubscriptions:
        if not isinstance(self._supervisor, KeepsSubscriptions):
            raise Unsupported("This server sends no webhooks.")
        return self._supervisor

    async def of(self, key: TaskKey, sink: str) -> Sequence[Subscription]:
        return [it for it in await self.keeper().subscriptions(key) if it.sink == sink]

    async def set(self, key: TaskKey, id: str, subscription: Subscription | None) -> None:
        keeper = self.keeper()
        # A supervisor that does its own delivering, as the engine does, has its own limit.
        if subscription and isinstance(keeper, KeepsBookmarks):
            others = [it for it in await keeper.subscriptions(key) if it.id != id]
            if len(others) >= self._settings.max_subscriptions:
                raise InvalidInput(self._settings.over("max_subscriptions", "The number of a task's webhooks"))
        await keeper.subscribe(key, id, subscription)

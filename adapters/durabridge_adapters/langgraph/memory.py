"""A conversation's messages and the rest of its state, between JSON and the graph."""

import base64
from collections.abc import Mapping
from typing import Any, Final

from langchain_core.messages import BaseMessage, HumanMessage, convert_to_messages, message_to_dict
from langchain_core.runnables import RunnableConfig
from langgraph.channels import EphemeralValue, UntrackedValue
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple, empty_checkpoint
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from durabridge_adapters.agents import Attachment, Turn, fingerprint
from durabridge_adapters.langgraph.answers import No
from durabridge_adapters.langgraph.values import as_json

PREVIOUS: Final = "__previous__"  # the channel of what an entrypoint saved
_SERDE: Final = JsonPlusSerializer()


def user_message(turn: Turn) -> HumanMessage:
    id = fingerprint([str(turn.ctx.key), len(turn.history), [getattr(it, "id", it) for it in turn.prompt]])
    texts = [it for it in turn.prompt if isinstance(it, str)]
    return HumanMessage("\n\n".join(texts) if texts == turn.prompt else list(map(_block, turn.prompt)), id=id)


def stored_messages(messages: Any) -> list[Any]:
    return [as_json(message_to_dict(it)) for it in convert_to_messages(messages)]


def last_text(messages: list[BaseMessage]) -> str:
    return str(messages[-1].text) if messages and not isinstance(messages[-1], HumanMessage) else ""


def lasting_state(graph: Any, values: Mapping[str, Any]) -> Any:
    """What a checkpointer would keep, besides the messages, and in its format."""
    state = {
        name: False if isinstance(it, No) and graph.channels[name].ValueType in (bool, bool | None) else it
        for name, it in values.items()
        if name not in ("messages", "structured_response", "__end__")
        and not isinstance(graph.channels.get(name), EphemeralValue | UntrackedValue)
    }
    if not state:
        return None
    kind, data = _SERDE.dumps_typed(state)
    return [kind, base64.b64encode(data).decode()]


class EarlierState(BaseCheckpointSaver[int]):
    """Starts the graph in the state in which the last turn left it. It keeps nothing, since the steps do that."""

    def __init__(self, stored: Any) -> None:
        super().__init__()
        self._values = _SERDE.loads_typed((stored[0], base64.b64decode(stored[1]))) if stored else {}

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if not self._values or config["configurable"].get("checkpoint_ns"):
            return None
        checkpoint = empty_checkpoint()
        checkpoint["channel_values"] = self._values
        return CheckpointTuple(config, checkpoint, {"step": -1}, None, [])

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        return config

    def put_writes(self, *args: Any, **kwargs: Any) -> None:
        pass

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.get_tuple(config)

    async def aput(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        return config

    async def aput_writes(self, *args: Any, **kwargs: Any) -> None:
        pass


def _block(part: str | Attachment) -> Any:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    kind = part.media_type.partition("/")[0]
    block = {"base64": base64.b64encode(part.data).decode(), "mime_type": part.media_type}
    if kind in ("image", "audio", "video"):
        return block | {"type": kind}
    return block | {"type": "file", "extras": {"filename": part.name}}

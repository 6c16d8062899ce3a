"""An app whose only task is a conversational one that takes a message, as an agent is."""

import pytest

from durabridge import Context
from durabridge.contract import FilePart, Message


@pytest.fixture
async def site(app, serve):
    @app.task(conversational=True)
    async def chat(ctx: Context, message: Message) -> str:
        """Remembers."""
        parts = [part for it in (*await ctx.history(), message) if it.role == "user" for part in it.parts]
        said = [f"{it.filename}={await ctx.read(it)!r}" if isinstance(it, FilePart) else it.text for it in parts]
        return " ".join(said)

    return await serve(app)


async def test_a_conversation_with_a_file_goes_on_over_the_other_protocol(site, call, protocol, tmp_path):
    (tmp_path / "a b.png").write_bytes(b"\xff")
    first = await call(f"{site.url}/{protocol}", "Look", "--file", tmp_path / "a b.png", "--json")
    id = first.json["conversationId"]
    assert (first.json["reply"], first.json["files"]) == ("Look a b.png=b'\\xff'", [])
    assert f"conversation {id}" in first.err
    other = {"a2a": "mcp", "mcp": "a2a"}[protocol]
    second = await call(f"{site.url}/{other}", "again", "--conversation", id)
    assert second.out.strip() == "Look a b.png=b'\\xff' again"


async def test_the_card_is_that_of_the_only_task(site, http):
    card = (await http.get(f"{site.url}/.well-known/agent-card.json")).json()
    assert card["description"] == "Remembers."
    assert "*/*" in card["defaultInputModes"]

"""The short id that the console shows, and titles, in `durabridge tasks`."""

import secrets

from pydantic import SecretStr

from durabridge import State


async def test_every_command_takes_a_short_id(operator, keys):
    for command, case, *options in (
        ("show", "timer"),
        ("watch", "completed"),
        ("cancel", "question"),
        ("resolve", "blocked", "--done"),
        ("retry", "failed"),
        ("audit", "blocked"),
    ):
        said = await operator("tasks", command, keys[case][-8:].upper(), *options)
        assert ("completed" if command == "watch" else keys[case]) in said, said
    await operator("tasks", "erase", keys["completed"][-8:], "--yes")
    assert "There is no task" in await operator("tasks", "show", keys["completed"], code=1)
    assert "last 8 digits" in await operator("tasks", "show", keys["timer"][-7:], code=1)


async def test_titles_are_shown_and_an_ambiguous_id_changes_nothing(operator, make_app, launch, monkeypatch):
    app = make_app()

    @app.task(title="Sign in with {word}", hidden=True)
    async def careless(word: str): ...

    @app.task(title="Refund {order}")
    async def refund(ctx, order: str, password: SecretStr):
        await ctx.run(careless, word=password.get_secret_value())
        await ctx.ask("sure", "Sure?")

    caller = await launch(app)
    with monkeypatch.context() as patch:
        patch.setattr(secrets, "token_hex", lambda size, real=secrets.token_hex: real(size - 4) + "0badcafe")
        twins = [await caller.start(order=order, password="hunter22") for order in ("A-77", "A-78")]
    for key in twins:
        await caller.asked(key, "sure")
    for command in (["cancel"], ["erase", "--yes"]):
        refusal = await operator("tasks", *command, "0badcafe", code=1)
        assert all(key in refusal for key in twins), refusal
    assert {(await caller.get(key)).status.state for key in twins} == {State.INPUT_REQUIRED}

    listed = await operator("tasks", "list")
    assert '"Refund A-77"' in listed
    assert '"Sign in with **********"' in listed
    assert "Refund A-78" in await operator.show(twins[1][-16:])

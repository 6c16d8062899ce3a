"""A task whose child asks a question and needs an approval."""

from durabridge import Approval


def add_family(app):
    @app.task
    async def decorate(ctx) -> str:
        return await ctx.run(paint, room="hall")

    @app.task(hidden=True)
    async def paint(ctx, room: str) -> str:
        colour = await ctx.ask("colour", "Which colour?")
        return await ctx.action("paint", str.format, "The {} is {}.", room, colour, approval=Approval("Paint it?"))

    return app


async def next_question(site, key, prompt):
    view = await site.until(key, lambda status: [it.prompt for it in status.questions] == [prompt])
    return view.status.questions[0].id

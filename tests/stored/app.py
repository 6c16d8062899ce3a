"""The app whose tasks are in the stored fixtures. Its names and arguments are part of them, so leave it as it is."""

from contextlib import asynccontextmanager

from durabridge import App, Approval, File, Rejected, Retry, Settings, TaskError, idempotency_key
from durabridge.server import Bridge


class World:
    """All that is outside the app. While it `is_down`, calls to it fail."""

    name = "hook"  # it is also a bridge, whose sink takes webhooks

    def __init__(self, is_down=False, gate=None):
        self.is_down, self.gate = is_down, gate
        self.calls, self.delivered, self.references = [], [], []

    def __call__(self, site):
        return Bridge([])

    @asynccontextmanager
    async def sink(self, site):
        async def deliver(notification):
            if self.is_down and notification.event.id > 2:
                raise ConnectionError(f"No answer from {notification.subscription.config['url']}")
            self.delivered.append(notification.event.id)

        yield deliver


def make_app(store, clock, world):
    settings = Settings(poll_seconds=0.005, shutdown_seconds=0)
    app = App("stored", store=store, clock=clock, bridges=[world], settings=settings)

    async def look_up(case: str) -> int:
        world.calls.append(f"look up {case}")
        return 40

    async def reserve(case: str) -> str:
        world.calls.append(f"reserve {case}")
        return case

    async def release(case):
        world.calls.append(f"release {case}")

    async def reach(case: str) -> str:
        if world.is_down:
            raise ConnectionError("The bank is down.")
        return "reached"

    async def pay(amount: int) -> str:
        world.references.append(idempotency_key())
        return await reach("pay")

    async def look(case: str) -> str | None:
        return None if world.is_down else "found"

    async def hold(case: str) -> str:
        await (world.gate() if world.gate else reach(case))
        return "held"

    @app.task(version=3)
    async def order(ctx, case: str, file: File | None = None) -> str:
        amount = await ctx.step("look-up", look_up, case)
        await ctx.action("reserve", reserve, case, undo=release)
        await ctx.write(f"{case}: ")
        outcome = "done"
        match case:
            case "completed":
                await ctx.attach("receipt", b"\x00\xff")
            case "failed":
                raise TaskError("Out of stock.")
            case "crashed":
                raise KeyError("secret")
            case "rejected":
                raise Rejected("Not ours.")
            case "question" | "canceled" | "canceling":
                outcome = await ctx.ask("colour", "Which colour?")
            case "sign-in":
                outcome = await ctx.ask("login", "Sign in, please.", auth=True)
            case "timer":
                await ctx.sleep("nap", 3600)
            case "signal":
                outcome = await ctx.receive("shipped", str)
            case "retry":
                outcome = await ctx.step("reach", reach, case, retry=Retry(delay=200))
            case "poll":
                outcome = await ctx.poll("look", look, case, delay=600)
            case "approval":
                outcome = await ctx.action("pay", pay, amount, approval=Approval("Pay 40?", approvers=["bob"]))
            case "blocked":
                outcome = await ctx.action("pay", pay, amount)
            case "running":
                outcome = await ctx.step("hold", hold, case)
            case "queued":
                outcome = (await file.read()).decode() if file else outcome
        return f"{case}: {outcome}"

    return app

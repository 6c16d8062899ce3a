"""An app that sets up the OpenTelemetry SDK, and writes what it exports to files."""

import asyncio
import logging
from pathlib import Path

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from durabridge import App, Budget, Context, Retry, spend
from durabridge.logs import add_task_id


def to_file(exporter, name):
    return exporter(out=Path(name).open("a"), formatter=lambda it: it.to_json(indent=None) + "\n")


trace.set_tracer_provider(tracing := TracerProvider())
tracing.add_span_processor(SimpleSpanProcessor(to_file(ConsoleSpanExporter, "spans.jsonl")))
metrics.set_meter_provider(
    MeterProvider([PeriodicExportingMetricReader(to_file(ConsoleMetricExporter, "metrics.jsonl"), 100)])
)

handler = logging.StreamHandler()
handler.addFilter(add_task_id)
logging.basicConfig(level="INFO", format="[%(task_id)s] %(message)s", handlers=[handler])

app = App("traced")


def once(name):
    is_first = not Path(name).exists()
    Path(name).touch()
    return is_first


def flaky(text: str) -> str:
    logging.getLogger("mine").info("In a thread.")
    with trace.get_tracer("mine").start_as_current_span("mine"):
        pass
    if once("failed"):
        raise ValueError(text)
    return text


async def stall():
    if once("stalled"):
        await asyncio.Event().wait()


def explode(text):
    raise KeyError(text)


@app.task
async def work(ctx: Context, text: str) -> str:
    await ctx.step("flaky", flaky, text, retry=Retry(delay=0))
    await ctx.step("stall", stall)
    return await ctx.action("send", str, text, returns=str)


@app.task
async def fail(ctx: Context, text: str = "") -> None:
    await ctx.step("explode", explode, text)


@app.task
async def block(ctx: Context, text: str) -> None:
    await ctx.action("explode", explode, text)


@app.task(budget=Budget(tokens=1))
async def overspend(ctx: Context) -> None:
    await ctx.map("think", lambda tokens: spend(tokens=tokens), [1, 1], concurrency=1)


@app.task
async def wait(ctx: Context) -> None:
    await ctx.ask("never", "Well?")

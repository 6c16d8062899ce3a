"""Traces and metrics, through the OpenTelemetry API. They cost next to nothing until a program sets up the SDK.

Nothing here takes an argument, a result or an exception's text. `docs/guides/telemetry.md` lists what is sent.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Final

from opentelemetry import context, metrics, propagate, trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from durabridge.contract import Task

TASK_ID: Final = "durabridge.task.id"
TASK_NAME: Final = "durabridge.task.name"
LIMIT_NAME: Final = "durabridge.limit.name"
STATE: Final = "durabridge.task.state"

_SECONDS: Final = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 3600, 21_600, 86_400, 604_800)
_W3C: Final = TraceContextTextMapPropagator()
_tracer: Final = trace.get_tracer("durabridge")
_meter: Final = metrics.get_meter("durabridge")

task_duration: Final = _meter.create_histogram(
    "durabridge.task.duration", "s", "From admission to the end.", explicit_bucket_boundaries_advisory=_SECONDS
)
step_duration: Final = _meter.create_histogram(
    "durabridge.step.duration", "s", "One try at a step, action or poll.", explicit_bucket_boundaries_advisory=_SECONDS
)
takeovers: Final = _meter.create_counter("durabridge.takeovers", "{task}", "Tasks taken from a worker that died.")
webhook_failures: Final = _meter.create_counter("durabridge.webhook.failures", "{try}", "Failed deliveries.")
usage: Final = _meter.create_counter("durabridge.usage", "1", "What steps have reported with spend, by unit.")
refusals: Final = _meter.create_counter("durabridge.budget.refusals", "{step}", "Steps that a budget refused.")
limit_waits: Final = _meter.create_counter("durabridge.limit.waits", "{wait}", "A task found no room in a limit.")
limit_pauses: Final = _meter.create_counter("durabridge.limit.pauses", "{pause}", "A Retry-After paused a limit.")
ticks: Final = _meter.create_counter("durabridge.schedule.ticks", "{tick}", "Ticks of schedules, by outcome.")
children: Final = _meter.create_counter("durabridge.children", "{task}", "Child tasks that have ended.")
queue_depth: Final = _meter.create_gauge("durabridge.queue.depth", "{task}", "Due, and not taken by a worker.")
queue_age: Final = _meter.create_gauge("durabridge.queue.age", "s", "How long the oldest of those has been due.")
blocked_tasks: Final = _meter.create_gauge("durabridge.tasks.blocked", "{task}", "Waiting for an operator.")


def has_meter() -> bool:
    """Whether a provider from outside the API is set. Without one, gauges are not worth a read of the store."""
    return not type(metrics.get_meter_provider()).__module__.startswith("opentelemetry.metrics")


def is_collected() -> bool:
    """Whether a span or a measurement would go anywhere."""
    return has_meter() or not type(trace.get_tracer_provider()).__module__.startswith("opentelemetry.trace")


@contextmanager
def span(
    name: str, attributes: Mapping[str, str | int], *, parent: str | None = None, kind: SpanKind = SpanKind.INTERNAL
) -> Iterator[Span]:
    """`parent` is what `traceparent` gave, perhaps in another process. By default it is the current span."""
    within = None if parent is None else _W3C.extract({"traceparent": parent})
    started = _tracer.start_span(name, within, kind, attributes)
    token = context.attach(trace.set_span_in_context(started))
    try:
        yield started
    except Exception as error:
        fail(started, type(error).__name__)
        raise
    finally:
        context.detach(token)
        started.end()


def fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def traceparent() -> str:
    """The current span in a form that can be stored, or else empty. Baggage is the client's, and is left out."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier.get("traceparent", "")


@contextmanager
def joining(headers: Mapping[str, str]) -> Iterator[None]:
    """Carry on the client's trace, unless an instrumented server around us already does."""
    if trace.get_current_span().get_span_context().is_valid or headers.keys().isdisjoint(
        propagate.get_global_textmap().fields
    ):
        yield
        return
    token = context.attach(propagate.extract(headers))
    try:
        yield
    finally:
        context.detach(token)


def note_change(task: Task) -> None:
    """Called once for each commit that may have ended a task."""
    if task.status.state.is_terminal:
        labels = {TASK_NAME: task.manifest.name, STATE: task.status.state.value}
        task_duration.record(task.updated_at - task.created_at, labels)
        if task.lineage:
            children.add(1, labels)

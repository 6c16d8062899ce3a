"""Ways to break the engine, each with the promise that must then fail, and a plan that shows it.

A breakage is given the real function of the engine, and returns what takes its place.
"""

import secrets
from dataclasses import replace

from durabridge.engine.task.records import CallRecord
from tests.faults.workload import Child, Plan


def parent_of(*calls, way="run", **options):
    return Plan([[Child(way, Plan([list(calls)]))]], **options)


def doing_nothing(real):
    async def nothing(*arguments, **options):
        pass

    return nothing


def under_a_new_key_each_time(create):
    async def twice(family, parent, key, *others):
        await create(family, parent, key, *others)
        await create(family, parent, key[:2] + secrets.token_hex(16), *others)

    return twice


def without_the_deadline(create):
    return lambda family, parent, *others: create(family, replace(parent, deadline=None), *others)


def as_unwanted(create):
    return lambda family, parent, key, order, is_unwanted, guard: create(family, parent, key, order, True, guard)


def without_its_children(end_run):
    return lambda header, *others: end_run(replace(header, children=0), *others)


def with_another_result(ending):
    async def other(family, child):
        real = await ending(family, child)
        return CallRecord(kind="child", value=real.value.replace("<", "["))

    return other


def with_another_answer(answer):
    def other(header, answers, now):
        changed = {id: data.replace(b"reply", b"other") for id, data in answers.by_question.items()}
        return answer(header, replace(answers, by_question=changed) if header.task.lineage else answers, now)

    return other


def with_room_for_all(room):
    return lambda tally, now: 100


def forgetting_starts(count_start):
    return lambda tally, permit, at: None


def twice_for_a_tick(create):
    async def twice(supervisor, identity, request):
        if request.tick:
            await create(supervisor, identity, replace(request, idempotency_key=None))
        return await create(supervisor, identity, request)

    return twice


def without_waiting(obtain):
    return lambda consent: consent.begin(consent._blank)


def skipping_every_other(first_tick):
    return lambda schedule, since: first_tick(schedule, first_tick(schedule, since) + 1)


FAMILY = "family.handler.FamilyHandler"
TICKING = Plan([["sleep"]], ticks=True)
BREAKAGES = {
    "loses a child": ("Nothing is stranded", parent_of("step"), f"{FAMILY}._start", doing_nothing),
    "doubles a child": ("A child is started once", parent_of("step"), f"{FAMILY}._create", under_a_new_key_each_time),
    "stops no child": (
        "Nothing is stranded",
        parent_of("ask", "hold", way="start and forget", cancel_at=7),
        f"{FAMILY}._stop",
        doing_nothing,
    ),
    "cancels a child": ("A child that is wanted", parent_of("step"), f"{FAMILY}._create", as_unwanted),
    "keeps a deadline": ("A deadline passes", parent_of("step", timeout=8), f"{FAMILY}._create", without_the_deadline),
    "leaves a child running": (
        "A parent ends after its children",
        parent_of("long step", way="start and forget", fails=True),
        "task.lifecycle._end_run",
        without_its_children,
    ),
    "changes a result": ("A parent gets what", parent_of("step"), f"{FAMILY}._ending", with_another_result),
    "loses an answer": ("Nothing is stranded", parent_of("ask"), f"{FAMILY}._forward", doing_nothing),
    "changes an answer": ("A child gets the answer", parent_of("ask"), "task.lifecycle._answer", with_another_answer),
    "skips an approval": (
        "Approval comes first",
        parent_of("approved action"),
        "ctx.approvals.Consent.obtain",
        without_waiting,
    ),
    "gives every permit": (
        "A limit's number at once",
        Plan([["limited step"] * 2]),
        "limits.tally.Tally.room",
        with_room_for_all,
    ),
    "counts no start": (
        "A limit's rate",
        Plan([["rationed step"] * 2] * 2),
        "limits.tally.Tally.count_start",
        forgetting_starts,
    ),
    "doubles a tick": ("No tick is doubled", TICKING, "supervisor.StoreSupervisor.create", twice_for_a_tick),
    "skips a tick": ("No tick is lost", TICKING, "schedules.declaration.Schedule.first_tick", skipping_every_other),
}

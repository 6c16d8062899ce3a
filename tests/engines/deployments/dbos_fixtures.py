"""The conformance fixtures as a DBOS application."""

import asyncio
import os
import threading
import time

import fixture_terms as terms
from dbos import DBOS

from durabridge_adapters.dbos import channel


@DBOS.step()
def process(pause):
    time.sleep(pause)
    return terms.PROCESS


@DBOS.step()
def look_up():
    return terms.PRIVATE_VALUE


@DBOS.step()
def dispatch(private, hold):
    if terms.mark(DBOS.workflow_id) == 1 and hold:
        channel.progress(terms.UNDER_WAY)
        time.sleep(600)


@DBOS.step()
def marks():
    return terms.marks(DBOS.workflow_id)


@DBOS.workflow()
def conformance_echo(text: str) -> str:
    return text


@DBOS.workflow()
def conformance_count(to: int, pause: float = 0, until_restart: bool = False) -> None:
    first = process(0)
    channel.write(f"1 {first}\n")
    channel.progress(terms.UNDER_WAY)
    for number in range(2, to + 1):
        word = process(pause)
        channel.write(f"{number} {word}\n")
        if until_restart and word != first:
            break


@DBOS.workflow()
async def conformance_wait(seconds: float) -> str:
    await DBOS.sleep_async(seconds)
    return "done"


@DBOS.workflow()
async def conformance_ask(questions: int = 1, together: bool = False) -> str:
    asks = (channel.ask_async(f"Word {number}?") for number in range(1, questions + 1))
    return " ".join(await asyncio.gather(*asks) if together else [await it for it in asks])


@DBOS.workflow()
def conformance_fail(public: bool) -> None:
    raise terms.Told(terms.PUBLIC_ERROR) if public else RuntimeError(terms.PRIVATE_ERROR)


@DBOS.workflow()
def conformance_act(approval: bool = False, until_restart: bool = False) -> str:
    private = look_up()
    if not approval or channel.approve("Go ahead?"):
        dispatch(private, until_restart)
    return f"dispatched {marks()}"


@DBOS.workflow()
async def conformance_expire(seconds: float) -> str:
    return terms.verdict(await channel.approve_async("Go ahead?", timeout=seconds))


@DBOS.workflow()
def conformance_refer(approver: str) -> str:
    return terms.verdict(channel.approve("Go ahead?", approvers=[approver]))


@DBOS.workflow()
def conformance_undo(seconds: float) -> None:
    channel.progress(terms.UNDER_WAY)
    try:
        DBOS.sleep(3600)
    finally:
        process(seconds)


WORKFLOWS = [it for name, it in list(globals().items()) if name.startswith("conformance_")]

if __name__ == "__main__":
    DBOS(config={"name": "conformance", "system_database_url": os.environ["DBOS_SYSTEM_DATABASE_URL"]})
    DBOS.launch()
    print("ready", flush=True)
    threading.Event().wait()

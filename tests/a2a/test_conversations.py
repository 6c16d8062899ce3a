"""Listing, send configuration, files and contexts."""

import base64

import pytest
from a2a import types as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from durabridge import File, FilePart, Message, State
from tests.clients import TaskState, a2a_client, a2a_rpc, assemble, reply_of, request, send
from tests.conftest import ON_REDIS_TOO


@pytest.fixture
async def client(site, stack):
    return await stack.enter_async_context(a2a_client(site.url))


def file(name, data, media_type="text/csv"):
    return {"raw": base64.b64encode(data).decode(), "filename": name, "mediaType": media_type}


@pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])
async def test_listing_with_every_filter(site, clock, binding):
    async def ids(**filters):
        page = await client.list_tasks(a2a.ListTasksRequest(**filters))
        return [tasks.index(task.id) for task in page.tasks], page.total_size

    async with a2a_client(site.url, binding=binding) as client, a2a_client(site.url, "bob-token") as other:
        made = []
        for skill, context in (("echo", "a"), ("interview", "a"), ("sign_in", "b"), ("echo", "b")):
            made.append(await send(client, "hi", skill=skill, contextId=context))
            clock.advance(1)
        await send(other, "hi")
        tasks = [task.id for task in made]
        assert await ids() == ([3, 2, 1, 0], 4)
        assert await ids(context_id="a") == ([1, 0], 2)
        assert await ids(status="TASK_STATE_COMPLETED") == ([3, 0], 2)
        assert await ids(status="TASK_STATE_INPUT_REQUIRED") == ([1], 1)
        assert await ids(status="TASK_STATE_AUTH_REQUIRED", context_id="b") == ([2], 1)
        for index, task in enumerate(made):
            assert (await ids(status_timestamp_after=task.status.timestamp))[1] == 4 - index

        first = await client.list_tasks(a2a.ListTasksRequest(page_size=3, history_length=0))
        assert not any(task.artifacts or task.history for task in first.tasks)
        await send(client, "newer")  # which must not shift the next page
        rest = await client.list_tasks(a2a.ListTasksRequest(page_token=first.next_page_token, include_artifacts=True))
        assert (list(rest.tasks), rest.next_page_token, rest.page_size) == (made[:1], "", 50)


async def test_bad_list_requests_are_refused(site, http):
    for params in (
        {"status": "DONE"},
        {"status": 99},
        {"pageSize": 0},
        {"pageSize": 101},
        {"pageToken": "x"},
        {"historyLength": -1},
    ):
        assert (await a2a_rpc(http, site.url, "ListTasks", params)).json()["error"]["code"] == -32602
    assert (await http.get(f"{site.url}/a2a/tasks?status=DONE", headers={"A2A-Version": "1.0"})).status_code == 400
    empty = (await a2a_rpc(http, site.url, "ListTasks", {})).json()["result"]
    assert empty == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}


@pytest.mark.parametrize(("asked", "limit"), [(5_000, 5), (600_000, 60)])
async def test_a_client_can_shorten_the_time_limit_and_never_lift_it(site, client, clock, asked, limit):
    @site.app.task(timeout=60)
    async def limited(ctx):
        await ctx.ask("q", "?")

    task = await send(client, "go", metadata={"skillId": "limited", "timeoutMs": asked})
    clock.advance(limit + 1)
    assert f"limit of {limit} s" in (await site.reaches(task.id, State.FAILED)).status.text
    for bad in (0, -1, "soon", True):
        with pytest.raises(errors.InvalidParamsError, match="timeoutMs"):
            await send(client, "go", metadata={"timeoutMs": bad})


@pytest.mark.parametrize(("modes", "kind"), [(["text/plain"], "text"), (["text"], "text"), (["text/*", "*/*"], "data")])
async def test_data_goes_as_text_to_a_client_that_takes_only_text(site, client, modes, kind):
    @site.app.task
    async def modes_seen(ctx):
        return {"accepts": ctx.accepts}

    task = await send(client, "go", skill="modes_seen", configuration={"acceptedOutputModes": modes})
    assert task.artifacts[0].parts[0].WhichOneof("content") == kind
    assert modes[0] in str(reply_of(task))
    assert await client.get_task(a2a.GetTaskRequest(id=task.id)) == task


async def test_files_fill_file_parameters(site, client):
    @site.app.task
    async def merge(ctx, note: str, first: File, more: list[File] = []):  # noqa: B006
        return [note, *[f"{it.name}: {(await it.read()).decode()}" for it in (first, *more)]]

    parts = [file("a.csv", b"1"), {"text": "both"}, file("b.csv", b"2"), file("c.csv", b"")]
    tasks = [await send(client, skill="merge", parts=parts, messageId="once") for _ in range(2)]
    assert reply_of(tasks[0]) == ["both", "a.csv: 1", "b.csv: 2", "c.csv: "]
    assert [MessageToDict(part) for part in tasks[1].history[0].parts] == parts
    assert tasks[0].id == tasks[1].id
    with pytest.raises(errors.InvalidParamsError, match="other content"):
        await send(client, skill="merge", parts=[file("a.csv", b"9"), *parts[1:]], messageId="once")
    for skill, part in (("echo", file("a.csv", b"1")), ("measure", {"url": "https://files.example/a.csv"})):
        with pytest.raises(errors.ContentTypeNotSupportedError):
            await send(client, skill=skill, parts=[part, {"text": "x"}])


async def test_a_new_task_in_a_context_gets_the_earlier_turns_whole(site, client):
    @site.app.task
    async def chat(ctx, message: Message):
        parts = [part for it in (*await ctx.history(), message) for part in it.parts]
        return " ".join(
            [(await ctx.read(it)).decode() if isinstance(it, FilePart) and not it.url else it.kind for it in parts]
        )

    parts = [
        {"text": "hi", "metadata": {"lang": "en"}},
        {"data": [1]},
        file("a.csv", b"bytes"),
        {"url": "https://files.example/b"},
    ]
    first = await send(client, skill="chat", parts=parts, referenceTaskIds=["t"])
    assert reply_of(first) == "text data bytes file"
    assert [MessageToDict(part) for part in first.history[0].parts] == parts
    assert (first.history[0].reference_task_ids, first.history[0].metadata["skillId"]) == (["t"], "chat")
    assert (
        reply_of(await send(client, "more", skill="chat", contextId=first.context_id))
        == "text data bytes file text text"
    )
    assert await site.run("chat", message="with no message") == "text"
    async with a2a_client(site.url, "bob-token") as other:
        with pytest.raises(errors.InvalidParamsError, match="conversation"):
            await send(other, "me too", skill="chat", contextId=first.context_id)


@ON_REDIS_TOO
async def test_artifacts_accumulate_across_turns_and_replicas(site, make_app, serve):
    @site.app.task
    async def rounds(ctx):
        for n in range(3):
            await ctx.attach(f"round-{n}", [n])
            await ctx.ask(f"q{n}", "More?", auth=n == 1)

    twin = make_app(auth=site.app.auth)
    twin.registry = site.app.registry
    async with a2a_client(site.url) as a, a2a_client((await serve(twin)).url) as b:
        task, states = await send(a, "go", skill="rounds"), []
        for client in (b, a, b):
            states.append(task.status.state)
            task = await send(client, "yes", taskId=task.id)
    assert [artifact.name for artifact in task.artifacts] == ["round-0", "round-1", "round-2"]
    assert states[:2] == [TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_AUTH_REQUIRED]


async def test_a_final_reply_that_differs_replaces_the_chunks(site, gate):
    @site.app.task
    async def draft(ctx):
        await ctx.write("Dra")
        await gate()
        return "Final"

    seen = []
    async with a2a_client(site.url, streaming=True) as client:
        async for response in client.send_message(request("go", skill="draft")):
            seen.append(response)
            if assemble(seen) == "Dra":
                gate.open()
    last = seen[-2].artifact_update
    assert (assemble(seen), last.append, last.last_chunk) == ("Final", False, True)

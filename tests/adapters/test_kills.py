"""`durabridge serve my_agent.py:agent`, on a file with no line of ours in it, through SIGKILL after SIGKILL."""

import json
import signal
from urllib.parse import quote

import pytest

from durabridge.stores import open_store
from tests.adapters.provider import calls, text_of
from tests.clients import a2a_client, http_client, reply_of, send
from tests.processes import USUAL_IMPORTS
from tests.support import eventually

pytestmark = pytest.mark.install

CALLERS = '[[callers]]\ntoken = "ann-token"\ntenant = "acme"\nactor = "ann"\n'


class Deployment:
    def __init__(self, processes, provider, http, store_url):
        self.processes, self.provider, self.http, self.store_url = processes, provider, http, store_url
        self.servers = []

    @property
    def url(self):
        return self.servers[-1].url

    async def start(self):
        arguments = ["my_agent.py:agent", "--tokens", "callers.toml", "--store", self.store_url]
        # A task whose worker dies again and again is otherwise taken for the cause, and in the end given up.
        env = {"SCRIPTED_PROVIDER": self.provider.url, "DURABRIDGE_MAX_CRASHES": "50"}
        self.servers.append(await self.processes.serve(*arguments, **env))

    async def restart(self):
        await self.servers.pop().signal(signal.SIGKILL)
        await self.start()

    async def say(self, text, **fields):
        async with a2a_client(self.url) as client:
            return await send(client, text, **fields)

    async def begin(self, text):
        return (await self.say(text, configuration={"returnImmediately": True})).id

    async def view(self, key, condition):
        async def fitting():
            view = (await self.http.get(f"{self.url}/tasks/{key}/view")).json()
            assert view["state"] != "failed", self.servers[-1].log.read_text()
            return condition(view) and view

        return await eventually(fitting)

    async def has_recorded(self, key, text):
        async with open_store(self.store_url) as store:

            async def is_there():
                return any(text.encode() in it for it in (await store.records(key, "calls")).values())

            await eventually(is_there)

    async def approve(self, key):
        [question] = (await self.view(key, lambda view: view["questions"]))["questions"]
        reply = await self.http.post(
            f"{self.url}/tasks/{key}/questions/{quote(question['id'], '')}", json={"approved": True}
        )
        reply.raise_for_status()


@pytest.fixture
async def deployment(framework, processes, tmp_path, provider, store_url):
    processes.imported = (*USUAL_IMPORTS, f"tests.adapters.agents.{framework}", f"durabridge_adapters.{framework}")
    (tmp_path / "my_agent.py").write_text(f"from tests.adapters.agents.{framework} import desk\n\nagent = desk()\n")
    (tmp_path / "callers.toml").write_text(CALLERS)
    async with http_client() as http:
        deployment = Deployment(processes, provider, http, store_url)
        await deployment.start()
        yield deployment


async def test_a_kill_at_every_boundary_repeats_only_the_call_that_it_cut_off(deployment, provider):
    provider.script(
        "desk",
        "help",
        calls(("look_up", "A-1"), text="Let me look."),
        calls(("track", "A-1")),
        calls(("research", "tea")),
        calls(("refund", "A-1", 5)),
        "All done: {results}",
    )
    provider.script("researcher", "tea", calls(("search", "tea")), "<about {results}>")
    before_approval = ["desk help 1", "look_up A-1", "desk help 2", "track A-1", "desk help 3"]
    before_approval += ["researcher tea 1", "search tea", "researcher tea 2", "desk help 4"]
    gates = {label: provider.hold(label) for label in [*before_approval, "desk help 5", "desk help 5 midway"]}

    key = await deployment.begin("help")
    for label in before_approval:
        await eventually(gates[label].reached.is_set)
        await deployment.restart()
    asked = await deployment.view(key, lambda view: view["questions"])
    await deployment.restart()
    assert (await deployment.view(key, lambda view: view["questions"]))["questions"] == asked["questions"]
    await deployment.approve(key)
    await eventually(gates["desk help 5"].reached.is_set)
    await deployment.restart()
    await deployment.view(key, lambda view: r"Let me look.\n\nAll " in json.dumps(view))
    await deployment.restart()

    view = await deployment.view(key, lambda view: view["state"] == "completed")
    assert view["result"] == "All done: <look_up A-1> <track A-1> <about <search tea>> <refund A-1 5>"
    assert provider.seen == dict.fromkeys(before_approval, 2) | {"refund A-1 5": 1, "desk help 5": 3}
    usage = (await deployment.http.get(f"{deployment.url}/tasks/{key}/usage")).text
    assert f'"tokens":"{7 * 120}"' in usage.replace(" ", "")


async def test_a_kill_between_parallel_sub_agents_repeats_nothing_of_the_one_that_finished(deployment, provider):
    provider.script("desk", "compare", calls(("research", "tea"), ("research", "coffee")), "{results}")
    for topic in ("tea", "coffee"):
        provider.script("researcher", topic, calls(("search", topic)), "<about {results}>")
    slow = provider.hold("search tea")

    key = await deployment.begin("compare")
    await eventually(slow.reached.is_set)
    await deployment.has_recorded(key, "<about <search coffee>>")
    await deployment.restart()

    view = await deployment.view(key, lambda view: view["state"] == "completed")
    assert view["result"] == "<about <search tea>> <about <search coffee>>"
    assert {label: count for label, count in provider.seen.items() if count > 1} == {"search tea": 2}


async def test_an_approved_tool_that_a_kill_cuts_off_is_never_run_again(deployment, provider):
    provider.script("desk", "broken", calls(("refund", "A-1", 5)), "Done.")
    paying = provider.hold("refund A-1 5")

    key = await deployment.begin("broken")
    await deployment.approve(key)
    await eventually(paying.reached.is_set)
    await deployment.restart()

    await eventually(lambda: "blocked" in deployment.servers[-1].log.read_text())
    assert provider.seen == {"desk broken 1": 1, "refund A-1 5": 1}


async def test_another_replica_remembers_the_first_turn(deployment, provider):
    provider.script("desk", "one", calls(("look_up", "A-1")), "First.")
    provider.script("desk", "two", "Second.")
    first = await deployment.say("one")
    await deployment.start()
    await deployment.servers.pop(0).signal(signal.SIGKILL)

    assert reply_of(await deployment.say("two", contextId=first.context_id)) == "Second."
    told = "".join(map(text_of, provider.requests["desk two 1"]["messages"]))
    assert told.index("<look_up A-1>") < told.index("First.")
    assert set(provider.seen.values()) == {1}

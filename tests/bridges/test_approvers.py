"""What the control API tells an approver, and whom it tells."""

from contextlib import suppress
from functools import partial

from durabridge import Approval, Denied, Host, HostApp, Identity, State, StaticTokens
from durabridge.contract import Admission
from tests.clients import http_client
from tests.hosts import minimal
from tests.support import ANN, TOKENS, eventually, served

PEOPLE = TOKENS | {
    "cy-token": Identity("acme", "cy"),
    "dee-token": Identity("acme", "dee"),
    "other-bob-token": Identity("globex", "bob"),
}


def bearer(name):
    return {"Authorization": f"Bearer {name}-token"}


async def test_an_outcome_is_for_that_approval_s_approvers_alone(make_app, serve, http):
    barred = set()

    class Strict(Host):
        async def authorize(self, identity, task, operation):
            return identity.actor_id not in barred

    app, notices = make_app(auth=StaticTokens(PEOPLE), host=Strict), []

    @app.task
    async def refund(ctx, account: str):
        async def notify(notice):
            notices.append(notice)

        with suppress(Denied):
            await ctx.approve("first", Approval("Refund?", {"cents": 5}, approvers=["bob", "cy"], notify=notify))
        await ctx.approve("second", Approval("Really?", approvers=["cy"], notify=notify))

    @app.task
    async def parent(ctx):
        await ctx.run(refund, account="MARKER")

    site = await serve(app)
    root = await site.start("parent")

    async def asked(name, key):
        response = await http.get(f"{site.url}/tasks/{key}/questions", headers=bearer(name))
        assert "MARKER" not in response.text
        return response.json()["questions"] if response.status_code == 200 else response.status_code

    async def inbox(name):
        return (await http.get(f"{site.url}/tasks/questions", headers=bearer(name))).json()["questions"]

    [waiting] = await eventually(partial(inbox, "bob"))
    assert (waiting["taskId"], waiting["requester"], waiting["outcome"]) == (root, "ann", None)
    [notice] = await eventually(lambda: notices)
    decision = {"approved": False, "reason": "Too late"}
    await http.post(f"{site.url}/tasks/{notice.key}/questions/{notice.id}", json=decision, headers=bearer("bob"))

    async def is_asked_again():
        return [it["prompt"] for it in await inbox("cy")] == ["Really?"]

    await eventually(is_asked_again)
    await site.cancel(root)
    await site.reaches(root, State.CANCELED)

    for key in (root, notice.key):
        [bobs], [cys, second] = await asked("bob", key), await asked("cy", key)
        assert bobs == cys
        assert (bobs["prompt"], bobs["approval"]["details"], bobs["requester"]) == ("Refund?", {"cents": 5}, "ann")
        assert bobs["outcome"] | {"at": None} == {"state": "denied", "by": "bob", "reason": "Too late", "at": None}
        assert second["outcome"] | {"at": None} == {"state": "withdrawn", "by": None, "reason": None, "at": None}
        assert [await asked(it, key) for it in ("ann", "dee", "other-bob", "other-ann")] == [[], 404, 404, 404]
        for path in ("", "/view", "/events"):
            assert (await http.get(f"{site.url}/tasks/{key}{path}", headers=bearer("bob"))).status_code == 404
    barred.add("bob")
    assert await asked("bob", root) == 404

    me = await http.get(f"{site.url}/tasks/me", headers=bearer("other-bob"))
    assert me.json() == {"tenantId": "globex", "actorId": "bob", "scopes": []}
    assert (await http.get(f"{site.url}/tasks/me", headers=bearer("nobody"))).status_code == 401


async def test_a_supervisor_with_seven_methods_tells_of_open_approvals_only():
    app = HostApp("minimal", partial(minimal.open_host, jobs := {}), auth=StaticTokens(TOKENS))
    async with served(app.asgi()) as url, http_client() as http:
        key = await minimal.Minimal(jobs).create(ANN, Admission(minimal.fixtures.ACT, {"approval": True}))

        async def asked():
            return (await http.get(f"{url}/tasks/{key}/questions")).json()["questions"]

        [question] = await eventually(asked)
        assert (question["prompt"], question["requester"], question["outcome"]) == ("Go ahead?", "ann", None)
        assert (await http.post(f"{url}/tasks/{key}/questions/act", json={"approved": True})).status_code == 204
        assert await asked() == []

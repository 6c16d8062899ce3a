"""A run's side of budgets: it counts what steps report, posts that, and asks the accounts for room."""

import asyncio
import json
import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Final

from durabridge import telemetry
from durabridge.contract import DECISION, Answer, ApprovalRequest, Question
from durabridge.engine.budgets.account_store import AccountStore, Address, addresses_of, asks_at
from durabridge.engine.budgets.accounts import Account, PeriodTotal, Posting, Shortage, short_units
from durabridge.engine.budgets.amounts import ZERO, Amounts, beyond, in_words, plus
from durabridge.engine.budgets.model import Cap, IncreaseRequest, Spending, label_of
from durabridge.engine.runs.draft import Draft
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.task.mail import answer_name
from durabridge.gateway import usage_texts
from durabridge.stores import Clock

if TYPE_CHECKING:
    from durabridge.engine.budgets.gate import BudgetGate

SHORTEST_PAUSE: Final = 0.1
LONGEST_PAUSE: Final = 30
"""The seconds between checks of an account whose remainder other tasks have reserved, or are asking to increase."""

_NOTHING: Final = Spending()


class Meter:
    """Tracks one run's usage and reservations.

    `line` has the steps that wait for room, in order. One of them may be the `asker`, which shows the request for an
    increase as its question.
    """

    def __init__(self, ledger: Ledger, draft: Draft, accounts: AccountStore, now: Clock) -> None:
        self.spending = ledger.header.spending or _NOTHING  # ahead of the header, until the next commit
        self.line: dict[BudgetGate, None] = {}
        self.asker: BudgetGate | None = None
        self._ledger = ledger
        self._draft = draft
        self._accounts = accounts
        self._now = now
        self._reserved: Amounts = {}
        self._posted: dict[Address, Posting | None] = {}  # None if a commit may or may not have applied
        self._seen: dict[Address, tuple[dict[str, PeriodTotal], Amounts]] = {}  # with the task's usage by then
        self._has_released = False
        self._committed = self.spending.used
        self._lock = asyncio.Lock()
        if self.spending.request:  # other tasks may be waiting for its answer
            self._start_posting()

    def count(self, amounts: Amounts) -> None:
        self._update(used=plus(self.spending.used, amounts))
        self._draft.commit_soon()
        name = self._ledger.header.task.manifest.name
        for unit, amount in amounts.items():
            telemetry.usage.add(float(amount), {telemetry.TASK_NAME: name, "durabridge.usage.unit": unit})

    async def reserve(self, wanted: Amounts, own: Amounts) -> Shortage | None:
        """Reserve in all of the task's accounts or in none. Only what is wanted beyond `own` is reserved anew."""
        self._update()
        async with self._lock:
            is_reserved = False
            try:
                await self._take_answer()
                for address in filter(self._caps_at, addresses_of(self._ledger.header)):
                    shortage = await self._reserve_at(address, wanted, own)
                    if shortage:
                        return self._refuse_if_cannot_ask(shortage)
                self._reserved = plus(self._reserved, beyond(wanted, own))
                is_reserved = True
                self._update(waiting_since=None)
                return None
            finally:
                if not is_reserved and self._out_of_date():
                    self._draft.commit_soon(0)  # the posting after that commit releases the partial reservation

    def known_shortage(self, wanted: Amounts) -> Shortage | None:
        """Look for a shortage with no I/O, from the accounts as this run last saw them and its usage since."""
        for address, (tallies, counted) in self._seen.items():
            for cap in self._caps_at(address):
                seen = tallies[cap.per or ""]
                total = replace(seen, used=plus(seen.used, beyond(self.spending.used, counted)))
                short = short_units(cap, total, total.used, wanted)
                if short and total.label >= label_of(cap.per, self._now()):
                    return Shortage("refuse", cap, total, short)
        return None

    def release(self, reserved: Amounts) -> None:
        self._reserved = beyond(self._reserved, reserved)
        self._has_released = True
        self._draft.commit_soon()

    def wake_next(self) -> None:
        """Wake the first waiting step, which wakes the next if it finds that it need wait no longer.

        Inner steps have a line of their own, because the other steps may be waiting for the outer step to end.
        """
        for is_inner in (True, False):
            first = next((it for it in self.line if it is not self.asker and bool(it.outer) == is_inner), None)
            if first:
                first.wake()

    def time_to_look_again(self) -> float:
        """Choose when to check the accounts again. The pause grows, so that many tasks can wait cheaply."""
        now, since = self._now(), self.spending.waiting_since
        if since is None:
            self._update(waiting_since=now)
        pause = min(max((now - (since or now)) / 4, SHORTEST_PAUSE), LONGEST_PAUSE)
        return now + pause * random.uniform(0.5, 1)

    def ask(self, shortage: Shortage) -> Question:
        """Return the question that asks for an increase, and open it unless an earlier run has."""
        cap, total, request = shortage.cap, shortage.total, self.spending.request
        if request is None:
            number = self.spending.requests + 1
            expires_at = cap.ask_timeout and self._now() + cap.ask_timeout
            request = IncreaseRequest(f"budget#more-{number}", cap, total.label, total.rounds, expires_at)
            self._update(requests=number, request=request)
        question = self._question(request)
        if self._ledger.question(request.id) is None:
            self._draft.open(question)
        return question

    def withdraw(self) -> None:
        request = self.spending.request
        if request and answer_name(request.id) not in self._ledger.mail:
            self._close(request)

    async def _after_commit(self) -> None:
        """Post what has changed. The run waits for this, so a step's usage is counted before the next step begins."""
        async with self._lock:
            await self._take_answer()
            changed = self._out_of_date()
            used = (self._ledger.header.spending or _NOTHING).used
            has_news = self._has_released or used != self._committed
            self._has_released, self._committed = False, used
            await asyncio.gather(*map(self._post, changed))
        if has_news:
            self.wake_next()

    def _start_posting(self) -> None:
        """Hook into the run's commits. This is put off until needed, so that other tasks pay nothing for it."""
        if not self._posted:
            self._posted = {address: self._posting(address) for address in addresses_of(self._ledger.header)}
            self._draft.after_commit = self._after_commit

    def _update(self, **changes: Any) -> None:
        """Stage the task's spending for the next commit."""
        self._start_posting()
        spending = replace(self.spending, posted_in=self._ledger.header.fence, **changes)
        if spending != self.spending:
            self.spending = spending
            self._draft.note_spending(spending)

    def _posting(self, address: Address) -> Posting:
        """Make the posting for an account. Usage that is not committed yet counts as reserved."""
        header = self._ledger.header
        used = (header.spending or _NOTHING).used
        reserved = plus(self._reserved, beyond(self.spending.used, used)) if self._caps_at(address) else {}
        return Posting(header.task.key, header.fence, used, reserved, asks_at(address, header, self.spending))

    def _out_of_date(self) -> list[Address]:
        return [address for address, posted in self._posted.items() if posted != self._posting(address)]

    def _caps_at(self, address: Address) -> list[Cap]:
        return [cap for cap in self.spending.caps if cap.holder == address.holder]

    async def _post(self, address: Address, then: Callable[[Account], Any] | None = None) -> Any:
        posting = self._posting(address)
        self._posted[address] = None

        def apply(account: Account) -> Any:
            self._seen[address] = account.tallies, posting.used
            return then(account) if then else None

        result = await self._ledger.patiently(partial(self._accounts.post, address, posting, apply))
        self._posted[address] = posting
        return result

    async def _reserve_at(self, address: Address, wanted: Amounts, own: Amounts) -> Shortage | None:
        task, caps = self._ledger.header.task, self._caps_at(address)
        reserving = partial(
            Account.reserve, task=task.key, caps=caps, wanted=wanted, own=own, created_at=task.created_at
        )
        shortage: Shortage | None = await self._post(address, reserving)
        posted = self._posted[address]
        assert posted is not None
        if shortage is None:
            self._posted[address] = posted._replace(reserved=plus(posted.reserved or {}, beyond(wanted, own)))
        elif shortage.to == "ask":
            self._posted[address] = posted._replace(asks=True)
        return shortage

    def _refuse_if_cannot_ask(self, shortage: Shortage) -> Shortage:
        """A task cannot ask for an increase if it is stopping, or if its owner is the only approver."""
        lacks_approver = shortage.cap.approvers and not self._approvers(shortage.cap)
        cannot_ask = self._ledger.header.cancel_requested or lacks_approver
        return shortage._replace(to="refuse") if shortage.to == "ask" and cannot_ask else shortage

    async def _take_answer(self) -> None:
        request, now = self.spending.request, self._now()
        if request is None:
            return
        letter = self._ledger.mail.get(answer_name(request.id))
        if letter is None and (request.expires_at is None or now < request.expires_at):
            return
        answer = Answer(**json.loads(letter)) if letter else Answer(declined=True)
        is_approved = not answer.declined and answer.value["approved"] is True
        [address] = [it for it in self._posted if it.holder == request.cap.holder]
        await self._post(address, partial(Account.decide, request=request, is_approved=is_approved, now=now))
        self._close(request)

    def _close(self, request: IncreaseRequest) -> None:
        self._update(request=None)
        self._draft.withdraw(request.id)
        asker, self.asker = self.asker, None
        if asker:
            asker.wake()
        self.wake_next()

    def _approvers(self, cap: Cap) -> tuple[str, ...]:
        return tuple(sorted(set(cap.approvers) - {self._ledger.header.task.owner.actor_id}))

    def _question(self, request: IncreaseRequest) -> Question:
        cap, task = request.cap, self._ledger.header.task
        prompt = f"{_describe_cap(cap)} is spent. Allow {in_words(cap.ask_for)} more?"
        details = {"task": task.manifest.name, "owner": task.owner.actor_id, "more": usage_texts(cap.ask_for)}
        approval = ApprovalRequest("budget", details)
        return Question(request.id, prompt, DECISION, request.expires_at, approval, self._approvers(cap))


def _describe_cap(cap: Cap) -> str:
    """Describe a cap to clients, without revealing how much their tenant may spend."""
    return f"The tenant's budget for the {cap.per}" if cap.per else f"The task's budget of {in_words(cap.most)}"


def refusal_in_words(shortage: Shortage, wanted: Amounts) -> str:
    """Explain a refusal. It names only a remainder too small for the step, which reveals no tenant's budget."""
    cap, total = shortage.cap, shortage.total
    left = beyond(plus(cap.most, total.extra), total.used)
    has = in_words({unit: left.get(unit, ZERO) for unit in shortage.short})
    needs = in_words({unit: wanted[unit] for unit in shortage.short if unit in wanted})
    tail = f", and the step needs {needs}" if needs else ""
    return f"{_describe_cap(cap)} has {has} left{tail}."

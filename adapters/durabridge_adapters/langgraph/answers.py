"""Asks the question of an `interrupt()` that has no schema.

The code expects whatever its author's own client would send, but people type text, and the text "no" is true in Python.
So we read the code's source to see how it uses the answer, and ask for that type.
"""

import ast
import re
import traceback
from typing import Any, Final

from langgraph.types import interrupt

from durabridge_adapters.agents import Turn
from durabridge_adapters.langgraph.sources import tree_of

_REFUSAL: Final = re.compile(r"\s*(n|no|nope|false|deny|denied|reject(ed)?|declined?|cancel)\b[\s.!]*", re.IGNORECASE)


class No:
    """An answer that is false in a condition."""

    def __bool__(self) -> bool:
        return False


class NoInWords(No, str):
    pass


class NotApproved(No, dict[str, Any]):
    pass


async def ask_as_expected(turn: Turn, prompt: str, stop: BaseException) -> Any:
    """It asks for a yes or a no if the code only tests the answer, and for an object if it looks up keys in it."""
    uses = _uses_of_answer(stop)
    tests = [_is_test(parent, it) for parent, it in uses]
    if tests and all(tests):
        return await turn.ask(prompt, bool)
    answer = await turn.ask(prompt, {"type": "object"} if any(_is_lookup(parent) for parent, _ in uses) else Any)
    # "No, too dear" may be a refusal, or a remark that the code is to act on.
    while any(tests) and isinstance(answer, str) and _REFUSAL.match(answer) and not _REFUSAL.fullmatch(answer):
        answer = await turn.ask(f'{prompt}\n\nTo refuse, say only "no". Otherwise, begin with another word.', Any)
    if isinstance(answer, dict) and answer.get("approved") is False:
        return NotApproved(answer)
    return NoInWords(answer) if isinstance(answer, str) and _REFUSAL.fullmatch(answer) else answer


def _uses_of_answer(stop: BaseException) -> list[tuple[ast.AST, ast.AST]]:
    """Each use of the answer, with its parent in the syntax tree. There are none if the source cannot be read."""
    frames = list(traceback.walk_tb(stop.__traceback__))
    if frames[-1][0].f_code is not interrupt.__code__:
        return []
    caller, line = frames[-2]
    tree = tree_of(caller.f_code)
    if tree is None:
        return []
    parents = {child: it for it in ast.walk(tree) for child in ast.iter_child_nodes(it)}
    calls = [it for it in parents if isinstance(it, ast.Call) and ast.unparse(it.func).endswith("interrupt")]
    uses: list[ast.AST] = [it for it in calls if it.lineno == line]
    match [parents[it] for it in uses]:
        case [ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name))]:
            uses = [it for it in parents if isinstance(it, ast.Name) and it.id == name and isinstance(it.ctx, ast.Load)]
    return [(parents[it], it) for it in uses]


def _is_test(parent: ast.AST, use: ast.AST) -> bool:
    match parent:
        case ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name(id="bool")):
            return True
        case ast.Compare(comparators=[ast.Constant(value=bool())]):
            return True
    return getattr(parent, "test", None) is use


def _is_lookup(parent: ast.AST) -> bool:
    match parent:
        case ast.Attribute(attr="get") | ast.Subscript(slice=ast.Constant(value=str())):
            return True
    return False

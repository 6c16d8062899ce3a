"""What a retry inherits from the task that it retries.

A retry is a new task that starts with a copy of the old task's records up to a *cut*, so it begins with an ordinary
replay. That is safe because the function really was in the state that any prefix of its turns leads to. The cut is at
the first turn that must not be given again: the failure that ended the task, the order to stop, or an action that has
since been undone.

Everything after the cut runs again, except for what must never happen twice: the actions that are still done, and the
children. These are the *spares*. A spare takes no turn, and the function need not reach it. If it does, an action or a
completed child returns its old result, and any other child is started as a retry of the old one.

Everything that a task leaves to its retry is its *estate*. `records.py` defines what is stored, `causes.py` what a
failing run notes, and `cutting.py` the rules for the cut. `estates.py` reads an estate, and `heirs.py` makes a new task
from it. `repeats.py` handles a child whose arguments have changed.
"""

"""What a retry inherits from the task that it retries.

A retry is a new task whose records are the old one's up to a *cut*, so it begins with an ordinary replay. Any first
part of a task's turns is a state that the function really was in. The cut is at the first turn that must not be given
again: the failure that ended the task, the order to stop, or an action that has since been undone.

All after the cut happens afresh, except for what must never happen twice. Those are *spares*: the actions that are
still done, and the children. A spare takes no turn, and need not be reached. If the function does come to it, an action
gives its old result, a completed child too, and any other child is started as a retry of the old one.

`records.py` has what is stored, `causes.py` what a failing run notes, and `cutting.py` the rules for the cut.
`estates.py` reads all that a task leaves, and `heirs.py` makes a new task of that. `repeats.py` is for a child whose
arguments have changed.
"""

"""The turns of conversational tasks, which run one at a time and remember those before them.

A conversation's unfinished turns form a *line*: the one that has begun, and then the others by age. The line is not
stored. It is the store's listing of the conversation, so no crash, cancel or erasure can leave it out of date.

A turn that is not first in line parks before its function is called. The commit that ends a turn leaves an errand,
which signals the next one to look again.

Two turns that are admitted at the same instant may be stored in the other order than their ages, and the younger may
then think that it is first. So the older one signals every turn that a worker holds, before it begins. A turn begins
by a compare-and-set of the header that it read before it looked at the line. Either the signal comes first, and the
younger looks again, or the younger has begun, and the older sees that and waits for it.

The commit that begins a turn also fixes which turns it remembers, and dates it after all of them. So the store lists
ended turns in the order in which they ran, and a turn can read its memory backwards without listing all of it.

`records.py` has what is stored, `line.py` the line and its errand, and `waiting.py` a run's side of it.
`memory.py` reads earlier turns, for any task.
"""

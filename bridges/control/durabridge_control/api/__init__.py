"""What each URL does, with a module for each area.

An area has its JSON bodies, its functions and a table of `ENDPOINTS`. The routes and the OpenAPI document are both made
from those tables, and a function's docstring is its description there.
"""

from durabridge_control.api import caller, events, files, questions, starting, tasks, usage

_AREAS = (caller, events, files, questions, starting, tasks, usage)

# A fixed path such as /questions must come first, or it would be taken for a task's id.
ENDPOINTS = sorted((it for area in _AREAS for it in area.ENDPOINTS), key=lambda it: it.path.startswith("/{"))

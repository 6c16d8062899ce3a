"""Checks from the outside that a deployment keeps durabridge's promises.

`command.py` turns the options into a `Target`. `discovery.py` finds out which *bindings* the target offers, such as
A2A over gRPC. `runner.py` then runs each check in `checks/` once for each binding, and `reports.py` prints the results.

A check is given a `Probe`, through which it starts tasks and waits for them. The probe speaks through a *driver*
(`drivers/`), which hides the binding. Every request and reply is recorded (`traffic.py`), so a failure can show them.

`contracts/` is separate: it has pytest suites for people who implement a host or a store.
"""

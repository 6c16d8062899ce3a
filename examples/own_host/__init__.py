"""A host with a job system of its own. `docs/hosts.md` walks through it."""

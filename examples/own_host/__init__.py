"""A host with a job system of its own. `docs/guides/hosts.md` walks through it."""

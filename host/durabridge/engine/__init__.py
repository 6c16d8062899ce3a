"""Runs tasks durably on a `Store`. `docs/reference/architecture.md` follows one task through these modules."""

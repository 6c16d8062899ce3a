"""Runs tasks durably on a `Store`. `docs/architecture.md` follows one task through these modules."""

"""Which lines count as a `finally` block, whose steps no budget refuses."""

from durabridge.engine.runs.finals import is_in_finally


async def test_only_the_block_itself_counts_however_it_is_laid_out():
    seen = {"before": is_in_finally()}
    try:
        seen["try"] = is_in_finally()
    finally:
        text = """
finally:
"""
        # fmt: off
        # a comment at the margin
        seen["finally"] = is_in_finally()
        # fmt: on

        async def defined_there():
            return is_in_finally()

        if text:
            seen["deeper"] = is_in_finally()
    seen["after"] = is_in_finally()
    seen["only defined there"] = await defined_there()

    assert [name for name in seen if seen[name]] == ["finally", "deeper"]

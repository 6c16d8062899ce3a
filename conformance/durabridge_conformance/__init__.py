"""Checks that a deployment keeps durabridge's promises."""

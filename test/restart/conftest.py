"""Fixtures for the tests of recovery by page."""

"""Searches that ask what happens without some features."""

from ._evidence import check_evidence, find_evidence, with_evidence

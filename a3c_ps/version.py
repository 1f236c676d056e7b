"""The release. Run folders, exports and tasks record it."""

__version__ = "0.1.0"

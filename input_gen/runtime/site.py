"""Where a dataset's graph will run, which decides what it may ask of Python."""

import enum


class Site(enum.Enum):
    HERE = enum.auto()
    """In this process. Python reads and orders the data."""
    ANYWHERE = enum.auto()
    """Here, or wherever the user sends it. It calls Python only to explain an error."""
    TPU_HOST = enum.auto()
    """On a machine that has no Python."""
    SERVICE = enum.auto()
    """On workers that have no Python, and that divide the work among themselves."""

    @property
    def explains_in_python(self) -> bool:
        return self in (Site.HERE, Site.ANYWHERE)

"""Give classes and functions the module that pickles name, so that their files can move."""

from typing import TypeVar

Named = TypeVar("Named")


def public(definition: Named) -> Named:
    """Mark a name of ``skbacon`` itself. It must also be listed in ``__init__.pyi``."""
    definition.__module__ = "skbacon"
    return definition


def stored(definition: Named) -> Named:
    """Mark a private name that stored files use. It must also be listed in ``_stored.py``."""
    definition.__module__ = "skbacon._stored"
    return definition

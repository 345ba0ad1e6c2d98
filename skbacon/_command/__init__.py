"""The ``skbacon`` command."""

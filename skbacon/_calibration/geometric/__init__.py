"""The calibrators that pool several sources of evidence."""

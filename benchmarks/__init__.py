"""The paper's study, and skbacon's quality and speed beside its peers."""

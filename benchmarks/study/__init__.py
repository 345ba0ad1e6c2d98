"""The experiment of the BACON paper, from training to tables and figures."""

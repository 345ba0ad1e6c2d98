"""What builds or loads the data of the experiments and the study."""

"""What every task shares: arrays, rows, labels and columns, solvers, and the base estimators."""

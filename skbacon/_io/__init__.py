"""Files in and out: decision vectors, tables, saved models and exports."""

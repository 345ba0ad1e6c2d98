"""Files in and out: decision vectors, tables and saved models."""

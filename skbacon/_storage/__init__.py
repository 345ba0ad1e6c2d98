"""Saved files, the migrations that keep old ones readable, and export."""

"""Plain data and checks that every other part shares."""

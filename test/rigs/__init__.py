"""What the tests put a server through: power cuts, and PostgreSQL's own suites."""

"""Every SQL statement, and applying the migrations."""

"""A module for each analysis: its definition, its section of the report, its public function."""

"""The built-in stages. They use only what users' own stages can."""

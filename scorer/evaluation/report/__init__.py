"""How an evaluation is shown: sentences and tables for the terminal, and a page with charts."""

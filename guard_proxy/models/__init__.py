"""Whatever answers questions, behind one protocol."""

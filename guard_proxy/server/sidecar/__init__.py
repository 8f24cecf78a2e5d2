"""The endpoints that give a decision or answers, and forward nothing."""

"""Running a new policy over logged decisions."""

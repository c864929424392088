"""Rows from logs of events: history columns, outcomes, and a row for each day and entity."""

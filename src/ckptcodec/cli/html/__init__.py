"""The self-contained pages that ``--html`` writes."""
